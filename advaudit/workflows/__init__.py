"""The audit and the curve: short functions that join the other parts."""
