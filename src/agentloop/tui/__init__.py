"""The inspector, a terminal UI: `model` holds runs, `pages` formats them, the rest draws."""
