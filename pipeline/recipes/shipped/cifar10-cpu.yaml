# Our own recipe for a CPU. It has been run only with less augmentation and weight decay.
extends: cifar10-small-best
model:
  name: mirror-3-128              # ours
  args: {coarse_colour: true}     # ours: a longer run has more time to open holes under ℓ1
data:
  crop_padding: 4                 # ours: with 2, this network memorises the training images
method:
  nuclear_weight: 3               # ours
train:
  epochs: 45                      # ours: 1.8 PFLOP
  batch_size: 512                 # ours
  muon_decay: 0.1                 # ours: against memorising too
  validate_every: 9               # ours
