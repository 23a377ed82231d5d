"""Calls from Python into the compiled `act` and `learn` functions of either tabular agent."""
