"""The terminal inspector. `scan` reads runs, `pages` formats them, and the rest draws them."""
