"""The typed recipe, the shipped ones, and reading everything that a recipe names."""
