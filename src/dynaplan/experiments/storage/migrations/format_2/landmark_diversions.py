"""Format 3 adds counts of hazards and jumps to neural `goal-space`, and risks to its edges. All are restored as 0.

Its stored plan is marked, so that it keeps its actions until the agent plans again.
"""

import numpy as np

from dynaplan.core.arrays import Arrays

_LINKS = "planner/landmarks/links"


def migrate_arrays(array_directory: str, arrays: Arrays) -> Arrays:
    added: Arrays = {}
    for planner in (name.removesuffix(_LINKS) + "planner" for name in arrays if name.endswith(_LINKS)):
        count_shape = len(arrays[f"{planner}/landmarks/points"]), len(arrays[f"{planner}/usual/by_action"])
        edge_shape = arrays[f"{planner}/edges/target"].shape
        added |= {
            planner.removesuffix("planner") + "plan/is_format_2": np.array(True),
            f"{planner}/landmarks/diversions/min_jump_length": np.array(np.inf),
            f"{planner}/landmarks/diversions/step_counts": np.zeros(count_shape, int),
            f"{planner}/landmarks/diversions/events": np.zeros((0, 3), int),
            f"{planner}/edges/risk": np.zeros(edge_shape),
            f"{planner}/edges/risk_cell": np.zeros(edge_shape, int),
        }
    return added | arrays
