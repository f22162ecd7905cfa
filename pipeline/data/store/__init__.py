"""The store that `prepare` writes: its manifest, its held-out splits and its FFCV file."""
