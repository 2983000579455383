"""The frozen Report, its gates, and one renderer a format."""
