"""Logged transitions of a world, which agents learn from in place of random steps."""
