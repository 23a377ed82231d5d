"""Expansion of an experiment into run configurations, with validated settings and their keys."""
