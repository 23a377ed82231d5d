"""The table of verdicts, with which the command line and the report open."""
