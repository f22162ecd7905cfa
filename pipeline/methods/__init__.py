"""Training methods: a batch and a threat in, a loss out."""
