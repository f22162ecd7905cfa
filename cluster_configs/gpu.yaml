# A GPU cluster. It works as it is on many; copy it and fill in what yours needs.
# `sinfo -o "%P %G %c %m %l"` lists the partitions with their GPUs, cores, memory and time limits.

defaults:                      # for every stage, unless the stage says otherwise
  partition: null              # null leaves the choice to SLURM
  account: null
  qos: null
  constraint: null
  gpu_type: null               # such as h100
  gpu_request: gres            # --gres=gpu:TYPE:N; or gpus-per-node, for --gpus-per-node=TYPE:N
  cpus_per_rank: 8
  setup: []                    # shell lines run before the job, such as "module load gcc"
  environment: {}              # such as NCCL_SOCKET_IFNAME: ib0, or GLOO_SOCKET_IFNAME: ib0
  sbatch: {}                   # other options, such as mail-type: FAIL, or exclusive: true

train:
  nodes: 1                     # --nodes overrides this
  gpus_per_node: 1             # each GPU gets one rank
  memory: 32G                  # for each node
  time: 4:00:00                # a run that needs longer saves and queues itself again

evaluate:                      # for each shard
  gpus_per_node: 1
  memory: 16G
  time: 4:00:00

report:                        # aggregation and the report
  gpus_per_node: 0             # set 1 where the partition takes no job without a GPU
  cpus_per_rank: 1
  memory: 4G
  time: 15

shards: 10                     # 10,000 images make ten chunks; --shards overrides this
array_throttle: null           # the most shards to run at once
max_requeues: 20
warning_seconds: 180           # how long before the time limit a job starts to save
stage_data_to: null            # a node-local folder for a copy of the data, such as $TMPDIR
