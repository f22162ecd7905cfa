# NCAT on SVHN with ResNet-18. It has CIFAR-10's radii, and is not validated.
extends: cifar10-ncat
model:
  mean: [0.5, 0.5, 0.5]           # ours
  std: [0.25, 0.25, 0.25]         # ours
data:
  made_for: svhn                  # ours
  crop_padding: 0                 # ours: the label is the centre digit, and it often has neighbours
  flip: false                     # ours: digits are not mirrored
train:
  epochs: 50                      # ours
  learning_rate: 0.02             # ours: below CIFAR-10's, as is usual for SVHN
  validate_every: 5               # ours
