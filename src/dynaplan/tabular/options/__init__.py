"""Option construction: from the `[options]` settings to subgoals, initiation sets and policies."""
