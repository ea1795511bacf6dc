"""What a turn's calls, results and prose are, and how new. Nothing here says how bad that is."""
