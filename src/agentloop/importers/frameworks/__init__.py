"""Importers for the messages and the state that agent frameworks save."""
