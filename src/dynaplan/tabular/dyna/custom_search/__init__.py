"""Search control by a user-defined function."""
