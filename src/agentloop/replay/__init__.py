"""Replay, fork and diff recorded runs, by standing in for the model and the tools."""
