"""Small worlds with exact optima, each chosen to expose a failure mode of some agent."""
