# NCAT on your own images, with radii and a ResNet-18 that follow their size.
extends: cifar10-ncat
model:
  name: auto                      # ours: resnet18 up to 64 pixels, then torchvision:resnet18
  mean: [0.485, 0.456, 0.406]     # ours: ImageNet's channel means
  std: [0.229, 0.224, 0.225]      # ours: ImageNet's channel deviations
threats:
  linf: auto                      # ours: through the paper's radii at 32 and at 224 pixels
  l2: auto                        # ours: likewise
  l1: auto                        # ours: likewise
method:
  noise: auto                     # ours: half the ℓ∞ radius
