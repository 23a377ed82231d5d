"""The transition graph that an agent has observed, which is the input of subgoal discovery."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dynaplan.core.arrays import Array, IntArray


@dataclass(frozen=True)
class Experience:
    observations: Sequence[Any]
    """The observation of each node. For vector observations, it is the representative of a cluster."""
    counts: sparse.csr_array
    """Transition counts, of shape (nodes, nodes), from the row's node to the column's."""

    @property
    def visits(self) -> Array:
        """The number of transitions from each node."""
        return np.asarray(self.counts.sum(axis=1))


def build_experience(observations: Sequence[Any], sources: IntArray, targets: IntArray, counts: Array) -> Experience:
    """Return the graph with `counts[i]` transitions from node `sources[i]` to node `targets[i]`. Duplicates add up."""
    node_count = len(observations)
    indices = sources.astype(np.int32), targets.astype(np.int32)
    return Experience(observations, sparse.csr_array((counts, indices), shape=(node_count, node_count)))
