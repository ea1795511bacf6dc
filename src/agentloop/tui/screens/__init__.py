"""The inspector's screens: the list of runs, one run, and the help dialog."""
