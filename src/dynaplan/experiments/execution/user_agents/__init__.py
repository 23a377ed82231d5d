"""Adapters that run user-defined agents in experiments."""
