"""The compiled algorithm of tabular `goal-space`. Start with `updates`, which defines `act` and `learn`."""
