# The demo: NCAT on 16×16 handwritten digits. Every value is ours.
extends: cifar10-small
model:
  mean: [0.3, 0.3, 0.3]
  std: [0.3, 0.3, 0.3]
data:
  crop_padding: 1
  flip: false
threats:
  linf: 0.1
  l2: 1.5
  l1: 15
method:
  noise: 0.05
train:
  epochs: 30
  batch_size: 128
  learning_rate: 0.1
  validate_every: 5
  log_every: 10
