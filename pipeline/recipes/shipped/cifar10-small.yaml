# NCAT on CIFAR-10 with a small network: about ten minutes on two CPU cores.
extends: cifar10-ncat
model:
  name: small                     # ours
data:
  crop_padding: 1                 # ours: this network underfits, and more costs accuracy
method:
  radius_ramp: 0.5                # ours: a short run needs more of its time at the full radius
train:
  epochs: 22                      # ours
  batch_size: 128                 # ours: one micro-batch for each of two ranks
  ema_horizon: 0.03               # ours
  validate_every: 6               # ours
  checkpoint_every: 500           # ours
