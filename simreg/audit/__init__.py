"""Finding a data set's shortcuts, and the remedies that need no model: reweighting and symmetric sets."""
