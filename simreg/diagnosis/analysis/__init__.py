"""What a trained classifier still knows of a shortcut: probing, recovery and layer-by-layer similarity."""
