"""Glue for training libraries that need more than a changed loss line."""
