"""Model-based backups, and the built-in search controls that select them."""
