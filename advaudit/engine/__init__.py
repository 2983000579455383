"""Sends samples through a family's stages and records their verdicts. It knows no kind of model."""
