# NCAT on CIFAR-10 with a small network: about ten minutes on two CPU cores.
extends: cifar10-ncat
model:
  name: small                     # ours
data:
  crop_padding: 2                 # ours: a small network gains little from more
train:
  epochs: 18                      # ours
  batch_size: 128                 # ours: one slot for each of two ranks
  validate_every: 6               # ours
  checkpoint_every: 500           # ours
