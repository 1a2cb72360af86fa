"""One self-contained page that tells the story of a run, or of several."""
