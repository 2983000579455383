"""Bounds that hold for every model at once, and so on training data: the margin bound and Occam's."""
