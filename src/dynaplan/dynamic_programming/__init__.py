"""Exact values, returns and option models of worlds whose dynamics are known."""
