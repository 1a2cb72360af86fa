"""The way from a checked recipe to a finished run, and to a comparison of several."""
