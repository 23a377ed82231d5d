"""Finite worlds that are generated at the size given in `world.kwargs`."""
