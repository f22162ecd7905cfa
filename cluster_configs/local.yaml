# This machine, with no SLURM: the same chain, one stage after another, in the background.
scheduler: local
# With no resources given, training and evaluation take one rank for each GPU, or one CPU rank
# with all the cores. To choose, set ranks_per_node and cpus_per_rank, as in cpu.yaml.
