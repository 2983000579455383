"""Norms, Lipschitz bounds, Theorem 1 and confidence limits."""
