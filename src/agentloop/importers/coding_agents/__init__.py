"""Importers for the logs that coding agents write."""
