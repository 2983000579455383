"""The version of advaudit."""

__version__ = "0.2.0"
