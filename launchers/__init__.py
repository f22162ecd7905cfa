"""Running the pipeline on a cluster: train, evaluate in shards, report."""
