"""The kinds of model. Each has its function, its provers and its stages."""
