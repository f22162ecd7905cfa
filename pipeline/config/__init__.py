"""The typed recipe, its overrides and the shipped recipes. Nothing here imports torch."""
