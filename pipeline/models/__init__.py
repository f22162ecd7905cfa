"""Architectures, stored weights, outside models and export."""
