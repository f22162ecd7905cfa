"""Ranks and devices, precision, random numbers, stop signals and progress."""
