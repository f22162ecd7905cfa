from pipeline.threats.perceptual import PERCEPTUAL_BISECTIONS  # noqa: F401
