# NCAT on MNIST with a very small network: about five minutes on one CPU core.
#
# MSD: Maini, Wong and Kolter (2020). NCAT's paper has no MNIST results.
extends: cifar10-ncat
model:
  name: lenet                     # ours
  mean: [0.1307]                  # ours: MNIST's mean
  std: [0.3081]                   # ours: MNIST's deviation
data:
  made_for: mnist                 # ours
  validation_images: 500          # ours
  crop_padding: 0                 # ours: the digits are centred, and this network underfits
  flip: false                     # ours: digits are not mirrored
threats:
  linf: 0.3                       # MSD
  l2: 2                           # MSD
  l1: 10                          # MSD
method:
  threats: [linf, linf, linf, l1] # ours: at these radii, ℓ∞ is by far the weakest norm
  radius_ramp: 0.2                # ours
  weight: 8                       # ours: at 4 it withstands only one step, and at 15 it is constant
  weight_ramp: 0.3                # ours
  noise: 0.3                      # ours: the whole ℓ∞ radius
train:
  epochs: 15                      # ours
  batch_size: 128                 # ours
  optimizer: muon                 # ours
  learning_rate: 0.3              # ours
  muon_rate: 0.03                 # ours
  warmup: 0.05                    # ours
  ema_horizon: 0.03               # ours
  precision: fp32                 # ours: bf16 is no faster on so small a network
  validate_every: 3               # ours
