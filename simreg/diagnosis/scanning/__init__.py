"""What a saved model leans on, from its answers to edited texts."""
