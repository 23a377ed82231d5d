"""The tabular engine, compiled with Numba.

Each agent has a package (`dyna`, `goal_space`) with its settings, update rules and factory. Both are built on `adapter`
(calls from Python into Numba), `options`, `models` and `containers`, and neither imports the other.
"""
