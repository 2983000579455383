"""What the readers of every format share for a model that can be run and not bounded."""
