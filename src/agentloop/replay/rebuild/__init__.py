"""Rebuilding a run that can be forked from a log that holds no exact requests."""
