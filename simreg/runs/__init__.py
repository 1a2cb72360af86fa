"""A run's folder: opening it, bringing an earlier format up to date, and claiming it for a recipe."""
