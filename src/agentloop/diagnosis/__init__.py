"""Decides whether a run is a runaway, and why. `docs/diagnosis.md` explains the engine."""
