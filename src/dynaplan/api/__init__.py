"""The public functions, which the command line also calls."""
