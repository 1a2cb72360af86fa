"""Finding a data set's shortcuts, and the remedies that need no model: reweighting and symmetric sets."""

# Defaults stand here so that `--help` can show them without loading SciPy.
SMALL_MODEL = "google/bert_uncased_L-2_H-128_A-2"
SAMPLE_ROWS = 50_000
PHRASES_PER_LABEL = 200
PENALTY = 0.02
