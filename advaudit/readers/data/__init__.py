"""Labelled data from files and from memory, fitted to a model."""
