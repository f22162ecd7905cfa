# Our own recipe within a tenth of the paper's arithmetic, for a CPU. Not yet run.
extends: cifar10-small-best
model:
  name: mirror-4-144              # ours: sized by extrapolating from shorter runs
data:
  crop_padding: 3                 # ours: a larger network and more epochs overfit sooner
train:
  epochs: 76                      # ours: 4.32 PFLOP
  muon_rate: 0.02                 # ours
  validate_every: 19              # ours
