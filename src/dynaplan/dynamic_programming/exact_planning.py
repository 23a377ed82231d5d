"""The comparison of Sutton, Precup and Singh (1999): value iteration with actions, room options, or both."""

from typing import Any

import numpy as np

from dynaplan.core.arrays import Arrays, RecordArray
from dynaplan.worlds.world import World

MAX_STATE_COUNT = 2500
"""With more states, the exact models and their thousands of sweeps would take longer than a run."""


def compute_exact_planning_arrays(world: World, option_source: Any, slots: RecordArray) -> Arrays:
    """Return the "exact_planning/" arrays, each with one entry for actions, the options in `slots`, and both.

    "sweeps" counts the sweeps until every state is reached, or is −1 for never. "start_values" holds the converged
    values. The result is empty unless `world` is a small, discounted map without tasks and `option_source` is "rooms".
    """
    mdp = world.cell_layout
    if (
        mdp is None
        or world.task_space
        or option_source != "rooms"
        or mdp.gamma == 1
        or mdp.state_count > MAX_STATE_COUNT
    ):
        return {}
    # The solvers load SciPy, which most runs never need.
    from dynaplan.dynamic_programming.option_models import compute_option_models, run_value_iteration

    options = compute_option_models(mdp.build_dynamics(), slots, mdp.gamma)
    results = [
        run_value_iteration(mdp, [], True),
        run_value_iteration(mdp, options, False),
        run_value_iteration(mdp, options, True),
    ]
    return {
        "exact_planning/sweeps": np.array([result.sweeps_to_reach_all or -1 for result in results]),
        "exact_planning/start_values": np.array([result.start_value for result in results]),
    }
