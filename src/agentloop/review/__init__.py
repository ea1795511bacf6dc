"""Asks a model to review a summary of a run, and checks its answer."""
