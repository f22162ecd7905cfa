"""What is on disk: run folders, checkpoints, metrics and evaluation results."""
