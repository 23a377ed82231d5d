"""Recording of the inputs that user code reads while it runs."""
