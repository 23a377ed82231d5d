"""Scores over several worlds: normalization, the interquartile mean, and its intervals (Agarwal et al., 2021)."""
