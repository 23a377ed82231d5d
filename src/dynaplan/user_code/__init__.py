"""Importing and fingerprinting user code, and detecting changes to its modules and data."""
