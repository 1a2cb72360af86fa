"""The one training loop, on DeepSpeed."""
