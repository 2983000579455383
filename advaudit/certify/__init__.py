"""Proofs that no allowed step changes a prediction."""
