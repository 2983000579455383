"""Searches for adversarial examples. They only propose; `confirm` decides."""
