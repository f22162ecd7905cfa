# NCAT on CIFAR-100 with ResNet-18. It has CIFAR-10's radii and schedule, and is not validated.
extends: cifar10-ncat
model:
  mean: [0.5071, 0.4865, 0.4409]  # ours: CIFAR-100's channel means
  std: [0.2673, 0.2564, 0.2762]   # ours: CIFAR-100's channel deviations
data:
  made_for: cifar100              # ours
