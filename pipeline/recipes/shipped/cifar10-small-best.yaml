# Our own method and network, in less than the time of cifar10-small.
extends: cifar10-small
model:
  name: mirror-3-64               # ours
method:
  name: mast                      # ours
  threats: [linf, linf, l1]       # ours: ℓ∞ is the weakest norm
  radius_ramp: 0.5                # ours
  nuclear_weight: 2.5             # ours
  margin_weight: 4                # ours
  sparse_stretch: 1.8             # ours: one step finds far less of an ℓ1 ball than of an ℓ∞ one
train:
  epochs: 14                      # ours
  batch_size: 256                 # ours
  micro_batch: 128                # ours: one for each of two ranks
  optimizer: muon                 # ours
  muon_rate: 0.03                 # ours
  warmup: 0.05                    # ours
  validate_every: 7               # ours
