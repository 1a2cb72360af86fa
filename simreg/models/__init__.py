"""The models that a run can train: opening, feeding, running and saving them."""
