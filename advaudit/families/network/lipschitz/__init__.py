"""Lipschitz constants of a network's margins, and the certificates that they give."""
