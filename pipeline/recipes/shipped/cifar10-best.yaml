# Our own recipe for a GPU. Not yet run.
extends: cifar10-cpu
model:
  name: mirror-6-256              # ours: sized by extrapolating from shorter runs
data:
  crop_padding: 4                 # ours: the usual CIFAR-10 augmentation
train:
  epochs: 100                     # ours: 26 PFLOP
  batch_size: 1024                # ours: enough to fill a GPU
  micro_batch: 512                # ours
  muon_rate: 0.03                 # ours
  validate_every: 10              # ours
  checkpoint_every: 1000          # ours
