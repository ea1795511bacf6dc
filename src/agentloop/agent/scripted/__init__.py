"""A fake model for driving the loop without a key, behind a server as strict as the real API."""
