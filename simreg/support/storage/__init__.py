"""Files that appear whole or not at all, and the names inside a run's folder."""
