"""Distribution of jobs to processes and clusters, and collection of their results."""
