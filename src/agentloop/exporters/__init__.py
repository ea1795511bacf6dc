"""The runs of any log, written out again, a file to a format."""
