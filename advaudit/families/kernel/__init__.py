"""Support vector machines with the RBF kernel."""
