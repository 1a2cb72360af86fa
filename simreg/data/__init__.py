"""Reading users' labelled texts, matching their labels to a model's, and scoring predictions."""
