"""What the adversary may do, and what counts as its success."""
