"""Theorem 1 of Tu, Zhang and Tao (NeurIPS 2019)."""
