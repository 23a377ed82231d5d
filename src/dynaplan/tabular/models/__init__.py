"""The learned one-step (primitive) model that both tabular agents use."""
