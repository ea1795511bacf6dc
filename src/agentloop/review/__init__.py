"""Having a model read a summary of a run, and checking what it says."""
