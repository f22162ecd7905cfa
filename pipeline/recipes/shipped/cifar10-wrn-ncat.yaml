# NCAT on CIFAR-10 with WideResNet-28-10: the paper's Table 2.
extends: cifar10-ncat
model:
  name: wrn-28-10                 # paper
