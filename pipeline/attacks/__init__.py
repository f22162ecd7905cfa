"""Attacks: plain functions of a model, images, labels and a threat."""
