"""From the paths that a user gives to bytes and JSON values, whatever format those are of."""
