"""The version of advaudit."""

__version__ = "0.1.0"
