"""The results directory: its file formats, its manifest, and the selection of tuned settings."""
