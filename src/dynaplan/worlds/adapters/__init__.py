"""Translation between an environment's own observations and actions, and the states and indices of built-in agents."""
