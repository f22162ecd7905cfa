# NCAT on CIFAR-10 with ResNet-18: the paper's Table 1.
#
# paper: Sriramanan, Gor and Feizi (2022).
# NuAT:  Sriramanan et al. (2021), with weight averaging; the nearest published hyperparameters.
# ours:  our choice.
seed: 0                           # ours
model:
  name: resnet18                  # paper
  args: {}                        # ours
  activation: null                # ours: the architecture's own
  weights: null                   # ours: random
  mean: [0.4914, 0.4822, 0.4465]  # ours: CIFAR-10's channel means
  std: [0.2471, 0.2435, 0.2616]   # ours: CIFAR-10's channel deviations
data:
  made_for: cifar10               # paper
  train_images: null              # NuAT: all that are not held out
  validation_images: null         # NuAT: all 1,000 that are held out
  crop_padding: 4                 # ours: the usual CIFAR-10 augmentation
  crop_area: 0.08                 # ours: the usual ImageNet augmentation, for photographs only
  flip: true                      # ours
  cutmix: 0                       # paper: none
  extra: null                     # paper: no extra data
  extra_share: 0.7                # ours: with data.extra only
threats:
  linf: 8/255                     # paper
  l2: 0.5                         # paper
  l1: 12                          # paper
method:
  name: ncat                      # paper
  threats: [linf, l1]             # paper
  choice: alternate               # paper
  choice_rate: 1                  # ours: with choice=weighted only
  period: 1                       # ours: the paper says only that it is fixed
  switch_together: false          # ours: with one micro-batch this is the paper's alternation
  radius_ramp: 0.9                # paper: linear, then held; the length is our reading of Figure 1
  weight: 4                       # NuAT: λ
  weight_ramp: 1                  # NuAT
  noise: 4/255                    # NuAT: α
  group_size: 64                  # NuAT: its batch
train:
  epochs: 100                     # NuAT
  steps: null                     # ours
  extra_epochs: []                # ours
  batch_size: 64                  # NuAT
  micro_batch: 64                 # ours
  optimizer: sgd                  # NuAT
  optimizer_args: {}              # ours
  learning_rate: 0.1              # NuAT
  muon_rate: 0.01                 # ours: with optimizer=muon only
  muon_decay: 0.05                # ours: with optimizer=muon only
  schedule: linear                # NuAT
  milestones: [0.5, 0.75]         # ours: with schedule=step only
  warmup: 0.25                    # NuAT
  momentum: 0.9                   # NuAT
  weight_decay: 5e-4              # NuAT
  clip_grad: null                 # NuAT: none
  label_smoothing: 0              # paper: none
  awp: 0                          # paper: none
  awp_start: 0.1                  # ours: with train.awp only
  ema_horizon: 0.064              # NuAT: a decay of 0.9998 over this run
  precision: auto                 # ours
  compile: auto                   # ours
  validate_every: 10              # ours
  on_collapse: stop               # ours
  on_code_change: stop            # ours
  checkpoint_every: 5000          # ours
  checkpoint_minutes: 5           # ours
  log_every: 100                  # ours
  loggers: [tensorboard]          # ours
  profile_at: null                # ours
