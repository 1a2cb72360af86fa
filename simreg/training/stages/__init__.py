"""The models of a run as declared data, and the one runner that trains them."""
