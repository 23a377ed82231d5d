"""Subgoals for both engines: predefined subgoals, discovery methods and landmarks."""
