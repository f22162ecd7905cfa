# A cluster with no GPUs. gpu.yaml explains each key.
train:
  ranks_per_node: 2
  cpus_per_rank: 1             # the threads of each rank
  memory: 8G
  time: 4:00:00
evaluate:
  cpus_per_rank: 1
  memory: 4G
  time: 12:00:00
report:
  memory: 4G
  time: 15
shards: 10
