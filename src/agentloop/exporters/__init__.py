"""Exporting the runs of any log as a trace, ATIF or OTLP, with one module for each format."""
