"""Execution of a plan: jobs, their scheduling on workers, and cost estimates."""
