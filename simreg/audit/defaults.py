"""Defaults of reweighting. They stand apart so that `--help` can show them without loading SciPy."""

PHRASES_PER_LABEL = 200
PENALTY = 0.02
