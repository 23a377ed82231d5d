"""General-purpose data structures that both tabular agents use."""
