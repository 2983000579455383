"""Training on the bound: minimise T1 + η · λ̂⁺ · ε_B, and choose η by certified risk."""
