"""Suites: one experiment for each part and world, run and summarised together."""
