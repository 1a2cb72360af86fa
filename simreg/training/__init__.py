"""A declared stage becomes weights, in the one training loop on DeepSpeed."""
