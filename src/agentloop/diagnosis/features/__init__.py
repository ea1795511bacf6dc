"""Classifies a turn's calls, results and prose, and measures how new they are, without scoring."""
