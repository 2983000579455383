"""Backward linear relaxation (CROWN), optimised slopes (α-CROWN) and branching (β-CROWN)."""
