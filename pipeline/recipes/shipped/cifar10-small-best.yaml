# Our own recipe on the small network, in the time of cifar10-small.
extends: cifar10-small
method:
  threats: [linf, linf, l1]       # ours: ℓ∞ is the weakest norm
train:
  epochs: 18                      # ours: Muon's step takes longer
  optimizer: muon                 # ours
  warmup: 0.05                    # ours
