"""The mean of several calibrated models of other families, whose bounds it reuses."""
