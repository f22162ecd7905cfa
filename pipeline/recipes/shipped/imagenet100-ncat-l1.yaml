# NCAT-ℓ1 on ImageNet-100. Not yet validated.
extends: imagenet100-ncat
method:
  threats: [l1]                   # paper
