"""Dyna's options: their models, refitting and diagnostics."""
