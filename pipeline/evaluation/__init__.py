"""Worst-case accuracy: the plan of chunks, the worker, aggregation and masking checks."""
