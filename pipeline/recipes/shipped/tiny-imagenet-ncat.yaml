# NCAT on Tiny-ImageNet with ResNet-18. It has CIFAR-10's radii and schedule, and is not validated.
extends: cifar10-ncat
model:
  mean: [0.485, 0.456, 0.406]     # ours: ImageNet's channel means
  std: [0.229, 0.224, 0.225]      # ours: ImageNet's channel deviations
data:
  made_for: tiny-imagenet         # ours
  crop_padding: 8                 # ours: an eighth of the side, as on CIFAR-10
train:
  batch_size: 128                 # ours
