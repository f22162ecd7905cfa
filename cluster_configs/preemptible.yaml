# A queue whose jobs can be preempted: short jobs that fit in gaps, and many requeues.
# gpu.yaml explains each key.
defaults:
  partition: preempt           # yours may be scavenger, killable or backfill, or be a QOS
  cpus_per_rank: 8
train:
  gpus_per_node: 1
  memory: 32G
  time: 1:00:00
evaluate:
  gpus_per_node: 1
  memory: 16G
  time: 1:00:00
report:
  cpus_per_rank: 1
  memory: 4G
  time: 15
shards: 10
max_requeues: 200
