"""Readers of published data sets and of folders of images, one file for each source."""
