"""Finite MDPs, from maps and from arrays."""
