"""Bedrock's Converse API, which is recorded and read from logs, and never sent."""
