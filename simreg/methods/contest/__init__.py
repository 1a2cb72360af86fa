"""The one contest among repairs. It calls the runner, and nothing below calls back."""
