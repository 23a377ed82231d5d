"""Stored agents of replaced designs, opened as fixed policies."""
