"""Forests and boosted trees, which are decided exactly."""
