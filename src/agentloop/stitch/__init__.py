"""Groups API exchanges into runs, and records only what is new in each resent history."""
