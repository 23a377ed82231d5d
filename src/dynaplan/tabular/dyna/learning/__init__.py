"""Value updates from real steps."""
