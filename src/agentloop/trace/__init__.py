"""The trace format: the events of a run, and the code that reads, writes and masks them."""
