"""Confidence limits for a fixed model on held-out data."""
