"""Pydantic schemas of the experiment file and its tables."""
