"""A recipe becomes a run's folder: it is checked, run, resumed, published, compared and opened again."""
