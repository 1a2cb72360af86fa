"""Whether a repair helped: what is measured, the rule that judges it, and the words that say so."""
