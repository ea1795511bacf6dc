"""From archives and compressed bytes to JSON values, whatever format those are of."""
