"""Grouping API exchanges into runs, and recording only what is new in each resent history."""
