"""The command line: one module a command, and what they share. Nothing here imports torch at the top."""

from advaudit.cli.process import main

__all__ = ["main"]
