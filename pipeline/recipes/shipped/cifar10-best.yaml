# Our own recipe on ResNet-18: what helped on the small network. Not yet run at this size.
extends: cifar10-ncat
model:
  activation: silu                # ours: as in the small network
method:
  threats: [linf, linf, l1]       # ours: ℓ∞ is the weakest norm
  radius_ramp: 0.5                # ours: as in cifar10-small-best
train:
  epochs: 80                      # ours: RAMP's length
  batch_size: 128                 # ours: as in cifar10-small-best
  optimizer: muon                 # ours
  warmup: 0.05                    # ours
