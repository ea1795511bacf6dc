"""The Textual widgets that the inspector's screens are built from."""
