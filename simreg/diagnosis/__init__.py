"""Finding shortcuts: in data, in a model's answers and in its layers."""
