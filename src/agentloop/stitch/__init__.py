"""Turning exchanges with an API, each of which resends the history, into the events of runs."""
