"""Finding a data set's shortcuts, and the remedies that need no model: reweighting and symmetric sets."""

# Defaults of reweighting. They stand here so that `--help` can show them without loading SciPy.
PHRASES_PER_LABEL = 200
PENALTY = 0.02
