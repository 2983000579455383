"""Decide every sample: which go to which prover or attack, and in what order."""
