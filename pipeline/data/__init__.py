"""Data sets, from their own files to training batches.

A source (`sources/`) reads a data set. Its images are converted (`images/`), divided into splits
(`splitting.py`), and written to a store (`store/`), from which `loading/` makes batches.
"""
