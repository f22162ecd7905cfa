# Our own recipe for a CPU, which trained pretrained/cifar10-cpu.safetensors.
extends: cifar10-small-best
model:
  name: mirror-3-128              # ours
  args: {coarse_colour: true}     # ours: a longer run has more time to open holes under ℓ1
data:
  crop_padding: 2                 # ours: a larger network and more epochs overfit sooner
method:
  nuclear_weight: 3               # ours
train:
  epochs: 45                      # ours: 1.8 PFLOP
  batch_size: 512                 # ours
  validate_every: 15              # ours
