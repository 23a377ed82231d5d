"""Analysis of stored runs: scores, confidence intervals, claims and conclusions."""
