"""Multi-goal planners for one world with known dynamics, with and without options."""
