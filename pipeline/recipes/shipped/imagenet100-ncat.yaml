# NCAT on ImageNet-100 with ResNet-18: the paper's Table 3. Not yet validated.
#
# No hyperparameters are published for this data set, so the schedule is CIFAR-10's.
extends: cifar10-ncat
model:
  name: torchvision:resnet18      # paper
  mean: [0.485, 0.456, 0.406]     # ours: ImageNet's channel means
  std: [0.229, 0.224, 0.225]      # ours: ImageNet's channel deviations
data:
  made_for: imagenet100           # paper
threats:
  linf: 4/255                     # paper
  l2: 1200/255                    # paper
  l1: 255                         # paper
method:
  noise: 2/255                    # ours: half the ℓ∞ radius, as on CIFAR-10
  bound: 0.25                     # ours: for pat
train:
  batch_size: 256                 # ours: four micro-batches
