"""Per-column preprocessing in front of a model of another family, whose provers and attacks it reuses."""
