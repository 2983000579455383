"""Conditions on a result, and the diagnosis of those that fail."""
