"""Memory and time of a whole training step."""
