"""Training of models on random steps, before a run."""
