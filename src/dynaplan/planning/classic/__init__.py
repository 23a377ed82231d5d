"""Value iteration with exact option models, as the classic papers on planning with options run it."""
