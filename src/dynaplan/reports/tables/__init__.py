"""The tables of reports, as CSV, LaTeX and HTML."""
