"""Models that no proof reaches. They are run as they are, and only attacked."""
