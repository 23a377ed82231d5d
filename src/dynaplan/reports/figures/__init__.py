"""The figures of an experiment's report."""
