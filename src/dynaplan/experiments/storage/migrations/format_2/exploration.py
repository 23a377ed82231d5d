"""Format 3 adds temporally extended exploration and interruption to the tabular Dyna agents. Both are restored off."""

import numpy as np

from dynaplan.core.arrays import Arrays

_SIBLING_FIELD = "clock/backups_owed"
_NEW_FIELDS = {
    "clock/is_exploring": False,
    "clock/remaining_repeat_count": 0,
    "rules/interrupts_options": False,
    "rules/exploration": 0,
    "rules/option_probability": 0.0,
}


def migrate_arrays(array_directory: str, arrays: Arrays) -> Arrays:
    prefixes = [name.removesuffix(_SIBLING_FIELD) for name in arrays if name.endswith(_SIBLING_FIELD)]
    return {prefix + name: np.array(value) for prefix in prefixes for name, value in _NEW_FIELDS.items()} | arrays
