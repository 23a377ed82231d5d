"""Third-party environments as worlds."""
