# Our own recipe for a GPU. Not yet run.
extends: cifar10-cpu
model:
  name: mirror-6-256              # ours: sized by extrapolating from shorter runs
data:
  cutmix: 0.5                     # ours: a network of this size would memorise the crops
train:
  epochs: 100                     # ours: 26 PFLOP
  batch_size: 1024                # ours: enough to fill a GPU
  micro_batch: 512                # ours
  validate_every: 5               # ours
  checkpoint_every: 1000          # ours
