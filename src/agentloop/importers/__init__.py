"""Importers that convert logs of every supported format to trace events. Start with `load.py`."""
