"""Formats the inspector's content as styled lines, for both the screen and `--plain`."""
