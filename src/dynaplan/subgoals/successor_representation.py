"""The top eigenvector of the successor representation, which covering eigenoptions ascend (Machado et al., 2023)."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from dynaplan.core.arrays import Array, FloatArray

MIN_HORIZON = 100
"""The horizon 1 / (1 − γ) of Machado et al. (2023), whose worlds have about as many states."""
EIGENVECTOR_TOLERANCE = 1e-8


def compute_discount(node_count: int) -> float:
    """Return γ for the successor representation and the options of a graph with `node_count` nodes.

    The horizon grows with the graph. With a fixed one, the eigenvector would vanish far from the most visited nodes.
    """
    return 1 - 1 / max(MIN_HORIZON, node_count)


def compute_novelty(counts: sparse.csr_array, visits: Array) -> FloatArray:
    """Return the top eigenvector of the symmetrised successor representation, negated and scaled to lie in [−1, 0].

    It has shape (nodes,), and is highest at the nodes that have been visited least.

    Each node counts one more visit than it has transitions, as in the substochastic successor representation (Machado,
    Bellemare and Bowling, 2020). Like TD learning from zero, that keeps the entries of rarely visited nodes small.
    Without it, options drain the start's neighbourhood, and the eigenvector then leads back there.

    Args:
        counts: Transition counts, of shape (nodes, nodes).
        visits: The number of transitions from each node. It exceeds the row sum of `counts` by the terminal ones.
    """
    node_count = counts.shape[0]
    if node_count < 2:
        return np.zeros(node_count)
    transition_matrix = sparse.diags_array(1 / (visits + 1)) @ counts
    solver = splu((sparse.eye_array(node_count) - compute_discount(node_count) * transition_matrix).tocsc())
    symmetrised = LinearOperator(
        counts.shape, lambda vector: solver.solve(vector) + solver.solve(vector, trans="T"), dtype=float
    )
    _, vectors = eigsh(symmetrised, k=1, which="LA", v0=np.ones(node_count), tol=EIGENVECTOR_TOLERANCE, rng=0)
    magnitudes = np.abs(vectors[:, 0])
    return np.asarray(-magnitudes / magnitudes.max())
