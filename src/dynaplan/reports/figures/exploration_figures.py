"""The growth of the number of visited states."""

import numpy as np

from dynaplan.analysis.curves import SeedCurves
from dynaplan.experiments.execution.coverage import compute_sample_steps
from dynaplan.reports.figures.learning_figures import make_line_panels
from dynaplan.reports.plot_context import Panel, PlotContext


def make_visited_state_panels(context: PlotContext) -> list[Panel]:
    """Return the visited states against steps, below the number of reachable ones where that is known."""
    curves_by_agent = {}
    for agent in context.agents if context.manifest.budget.coverage else []:
        runs = list(context.reader.iterate_run_records(agent.candidate, "visited_counts"))
        counts, reachable_count = np.array([run["visited_counts"] for run in runs]), runs[0]["reachable_state_count"]
        steps = compute_sample_steps(runs[0]["steps"])
        curves_by_agent[agent.name] = SeedCurves(
            steps, counts, reachable_count and np.full(len(steps), reachable_count)
        )
    return make_line_panels(context, curves_by_agent, "steps", "states visited", log_x=True)
