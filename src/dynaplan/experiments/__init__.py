"""Configuration, execution and storage of experiments."""
