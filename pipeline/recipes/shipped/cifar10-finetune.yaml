# Three epochs of E-AT, which make a CIFAR-10 model that withstands ℓ∞ withstand ℓ1 and ℓ2 too.
# Name the model with model.name, model.args and model.weights.
#
# E-AT: Croce and Hein (2022).
extends: cifar10-ncat
model:
  weights: pretrained             # ours: a library's own weights, unless you name a checkpoint
method:
  name: eat                       # E-AT: ten APGD steps, in ℓ∞ and ℓ1 by turns
train:
  epochs: 3                       # E-AT
  batch_size: 128                 # E-AT
  learning_rate: 0.05             # E-AT
  warmup: 0                       # E-AT
  validate_every: 1               # ours
