"""Logs of every supported format, read as the events of a trace. Start with `load.py`."""
