"""Affine models, which have closed forms."""
