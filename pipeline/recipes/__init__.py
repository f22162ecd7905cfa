"""The shipped recipes, and the reading of a recipe from files and overrides."""
