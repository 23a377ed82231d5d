"""Format 3 adds the counter `option_uses` to the state of the tabular agents. It is restored as 0."""

import numpy as np

from dynaplan.core.arrays import Arrays

_SIBLING_FIELDS = ("clock/backups_owed", "memory/status/look_aheads")
"""One field of each record that holds the counter: the Dyna family's, and that of `goal-space`."""


def migrate_arrays(array_directory: str, arrays: Arrays) -> Arrays:
    records = [name.rpartition("/")[0] for name in arrays if name.endswith(_SIBLING_FIELDS)]
    return {f"{record}/option_uses": np.array(0) for record in records} | arrays
