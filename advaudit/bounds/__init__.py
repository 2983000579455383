"""Bounds on the adversarial risk. Each gives one section of the report."""
