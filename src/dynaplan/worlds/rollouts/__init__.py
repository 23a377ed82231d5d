"""Stepping a world through episodes, from Python or inside a JAX loop."""
