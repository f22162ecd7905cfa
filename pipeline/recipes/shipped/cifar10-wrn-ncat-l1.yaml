# NCAT-ℓ1 with WideResNet-28-10.
extends: cifar10-wrn-ncat
method:
  threats: [l1]                   # paper
