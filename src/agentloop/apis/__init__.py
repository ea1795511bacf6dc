"""Translating each provider's wire protocol to the trace format and back. No higher layer does."""
