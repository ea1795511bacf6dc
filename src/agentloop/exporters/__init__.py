"""Exports the runs of any log as a trace, ATIF or OTLP, and writes the file that `-o` names."""
