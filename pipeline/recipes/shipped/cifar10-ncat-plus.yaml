# NCAT+: a larger λ, which gives up clean accuracy for robustness.
extends: cifar10-ncat
method:
  weight: 5                       # ours: the paper says only that it is larger
