"""Format 3 adds a prior on hazards and planning by expected value to tabular `goal-space`. Both are restored as off."""

import numpy as np

from dynaplan.core.arrays import Arrays

_FIELDS_BY_SIBLING = {
    "memory/places/visits": ("hazard_prior", "hazard_reward"),
    "memory/status/look_aheads": ("prior_count",),
    "refinement_statuses/sweeps": ("total_change",),
}
"""For one field of each extended record: the new fields, which are 0 and have its shape."""
_BASELINE_SCALARS = {"landmark_gain": 0.0, "is_anytime": False}


def migrate_arrays(array_directory: str, arrays: Arrays) -> Arrays:
    added: Arrays = {}
    for name, array in arrays.items():
        record = name.rpartition("/")[0]
        for sibling, fields in _FIELDS_BY_SIBLING.items():
            if name.endswith(sibling):
                added |= {f"{record}/{field}": np.zeros(array.shape) for field in fields}
        if name.endswith("landmarks/moves/is_stochastic"):
            added |= {f"{record}/baselines/{field}": np.zeros(0) for field in ("no_goal_values", "goal_gains")}
            added |= {f"{record}/baselines/{field}": np.array(value) for field, value in _BASELINE_SCALARS.items()}
    return added | arrays
