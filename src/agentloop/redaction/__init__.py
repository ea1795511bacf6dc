"""Replaces what is private in a log with stand-ins, so that it can be shared."""
