"""Analysis of planning with exact models: planner comparisons, planning studies, and results stored with a run."""
