# NCAT-ℓ1: training against ℓ1 alone.
extends: cifar10-ncat
method:
  threats: [l1]                   # paper
