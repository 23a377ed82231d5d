"""Tabular Q-learning, Dyna, Dyno and Dyna+options, which are presets of one agent."""
