"""Subgoal discovery in an experience graph. Each method ranks nodes, of which the first `count` are used."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import ArpackError, eigsh
from threadpoolctl import ThreadpoolController

from dynaplan.core.arrays import FloatArray
from dynaplan.settings.options import OptionSettings
from dynaplan.subgoals.experience import Experience
from dynaplan.subgoals.successor_representation import compute_novelty
from dynaplan.user_code.references import filter_accepted_arguments, resolve_reference

Generator = np.random.Generator
type AdjacencyMatrix = sparse.csr_array
MAX_DENSE_NODE_COUNT = 200
MAX_PATH_SOURCE_COUNT = 100
EIGENVALUE_NOISE = 0.01
LOUVAIN_RESOLUTION = 0.05
"""Far below the standard value of 1, so that clusters keep merging until they span one or more rooms."""
MAX_LANDMARK_COUNT = 1000
"""Equal to the maximum of `options.count`, which bounds the other methods."""
_BLAS = ThreadpoolController()


def discover_subgoals(settings: OptionSettings, experience: Experience, generator: Generator) -> list[Any]:
    """Return the observations that the method `settings.source` selects. A user's method may also return options."""
    if settings.is_user_defined:
        method = resolve_reference(settings.source, "options.source")
        if not callable(method):
            return list(method)
        return list(
            method(experience, generator, **filter_accepted_arguments(method, count=settings.count), **settings.kwargs)
        )
    if not len(experience.observations):
        return []
    if settings.source == "landmarks":
        return [experience.observations[node] for node in find_landmarks(experience.counts)]
    if settings.source == "covering-eigen":
        return [experience.observations[node] for node in find_novelty_peaks(experience)[: settings.count]]
    adjacency = sparse.csr_array((experience.counts + experience.counts.T) > 0, dtype=float)
    adjacency.setdiag(0)
    adjacency.eliminate_zeros()
    _, components = csgraph.connected_components(adjacency)
    # The methods require a connected graph. Each component gets subgoals in proportion to its size.
    sizes = np.bincount(components)
    order = np.argsort(-sizes, kind="stable")
    quotas = np.diff(np.ceil(np.cumsum(sizes[order]) * settings.count / sizes.sum() - 1e-9), prepend=0).astype(int)
    subgoal_nodes: list[int] = []
    for component, quota in zip(order[quotas > 0], quotas[quotas > 0], strict=True):
        nodes = np.flatnonzero(components == component)
        with _BLAS.limit(limits=1):  # rounding, and hence a near tie, depends on the thread count
            candidates = (
                DISCOVERY_METHODS[settings.source](adjacency[nodes][:, nodes], quota, generator)
                if len(nodes) > quota + 2
                else []
            )
        subgoal_nodes += nodes[
            _take_distinct_nodes([*candidates, *generator.permutation(len(nodes))[:quota]], quota)
        ].tolist()
    return [experience.observations[node] for node in subgoal_nodes]


def find_eigenvector_extrema(graph: AdjacencyMatrix, count: int, generator: Generator) -> Iterable[int]:
    """Machado et al. (2017): the maximum and minimum of the Laplacian eigenvectors with the lowest eigenvalues."""
    vectors = _compute_laplacian_eigenvectors(graph, min(2 * count, graph.shape[0] - 2), generator)
    return np.column_stack([vectors.argmax(axis=0), vectors.argmin(axis=0)]).ravel().tolist()


def find_betweenness_maxima(graph: AdjacencyMatrix, count: int, generator: Generator) -> Iterable[int]:
    """Şimşek and Barto (2008): the local maxima of betweenness centrality."""
    import networkx  # slow to import

    node_count = graph.shape[0]
    source_count = MAX_PATH_SOURCE_COUNT if node_count > 2 * MAX_PATH_SOURCE_COUNT else None
    centrality = networkx.betweenness_centrality(networkx.from_scipy_sparse_array(graph), source_count, seed=generator)
    scores = np.array([centrality[node] for node in range(node_count)])
    is_local_maximum = scores >= np.maximum.reduceat(scores[graph.indices], graph.indptr[:-1])
    return np.lexsort((-scores, ~is_local_maximum)).tolist()  # type: ignore[no-any-return]


def find_covering_endpoints(graph: AdjacencyMatrix, count: int, generator: Generator) -> Iterable[int]:
    """Jinnai et al. (2019): add an edge between the extrema of the Fiedler vector, and repeat on the new graph."""
    endpoints: list[int] = []
    for _ in range(count):
        fiedler = _compute_laplacian_eigenvectors(graph, 1, generator)[:, 0]
        pair = [int(fiedler.argmax()), int(fiedler.argmin())]
        graph, endpoints = graph + sparse.csr_array(([1.0, 1.0], (pair, pair[::-1])), graph.shape), endpoints + pair
        if len(set(endpoints)) >= count:
            break
    return endpoints


def find_novelty_peaks(experience: Experience) -> list[int]:
    """Return the nodes where a covering eigenoption could terminate, least visited first.

    They stand in for that option in agents that need subgoals.
    """
    novelty = compute_novelty(experience.counts, experience.visits)
    sources, targets = (experience.counts + experience.counts.T).nonzero()
    peaks = np.setdiff1d(np.arange(len(novelty)), sources[novelty[targets] > novelty[sources]])
    return peaks[np.argsort(-novelty[peaks], kind="stable")].tolist()  # type: ignore[no-any-return]


def find_cluster_boundaries(graph: AdjacencyMatrix, count: int, generator: Generator) -> Iterable[int]:
    """After Evans and Şimşek (2023): nodes on the boundaries between Louvain clusters, coarsest partition first.

    Their options lead from a cluster into an adjacent one. Here the subgoal is a boundary's node of minimum degree.
    """
    import networkx  # slow to import

    node_count, degrees = graph.shape[0], np.diff(graph.indptr)
    sources, targets = graph.nonzero()
    partitions = networkx.community.louvain_partitions(
        networkx.from_scipy_sparse_array(graph), resolution=LOUVAIN_RESOLUTION, seed=int(generator.integers(2**31))
    )
    boundary_nodes: list[int] = []
    for clusters in reversed(list(partitions)):
        cluster_labels = np.zeros(node_count, int)
        for label, cluster_nodes in enumerate(clusters):
            cluster_labels[list(cluster_nodes)] = label
        boundaries: dict[tuple[int, int], list[int]] = defaultdict(list)
        for edge in np.flatnonzero(cluster_labels[sources] < cluster_labels[targets]):
            boundaries[cluster_labels[sources[edge]], cluster_labels[targets[edge]]] += [sources[edge], targets[edge]]
        for boundary in sorted(boundaries.values(), key=len):
            min_degree_nodes = [node for node in boundary if degrees[node] == degrees[boundary].min()]
            boundary_nodes.append(min_degree_nodes[len(min_degree_nodes) // 2])
        if len(set(boundary_nodes)) >= count:
            break
    return boundary_nodes


def find_landmarks(counts: AdjacencyMatrix) -> list[int]:
    """Return the level 1 landmarks of the directed graph `counts`. The graph determines their number."""
    from dynaplan.subgoals.landmarks import graph, hierarchy, placement

    node_count = counts.shape[0]
    origins, targets = counts.nonzero()
    is_move = origins != targets
    reverse_graph = graph.build_graph(
        node_count, origins[is_move], targets[is_move], cost=1.0, reward=-1.0, discount=1.0
    )
    spacing, search = hierarchy.compute_spacing(hierarchy.FIRST_LEVEL_CONFIG, node_count), graph.make_search(node_count)
    while (
        len(
            landmarks := placement.select_landmarks(
                reverse_graph, search, spacing, hierarchy.FIRST_LEVEL_CONFIG.sample_count
            )
        )
        > MAX_LANDMARK_COUNT
    ):
        if spacing >= node_count:  # the graph has too many components
            break
        spacing *= 2
    return [int(node) for node in landmarks[:MAX_LANDMARK_COUNT]]


def sample_random_nodes(graph: AdjacencyMatrix, count: int, generator: Generator) -> Iterable[int]:
    """The baseline: all nodes in random order."""
    return generator.permutation(graph.shape[0]).tolist()  # type: ignore[no-any-return]


DISCOVERY_METHODS: dict[str, Callable[[AdjacencyMatrix, int, Generator], Iterable[int]]] = {
    "eigen": find_eigenvector_extrema,
    "betweenness": find_betweenness_maxima,
    "covering": find_covering_endpoints,
    "louvain": find_cluster_boundaries,
    "random": sample_random_nodes,
}


def _compute_laplacian_eigenvectors(graph: AdjacencyMatrix, count: int, generator: Generator) -> FloatArray:
    """Return the `count` non-constant eigenvectors with the lowest eigenvalues, of shape (nodes, count)."""
    laplacian = csgraph.laplacian(graph)
    if graph.shape[0] <= MAX_DENSE_NODE_COUNT:
        values, vectors = linalg.eigh(laplacian.toarray(), subset_by_index=(0, count))
    else:
        initial_vector = generator.random(graph.shape[0])
        try:
            values, vectors = eigsh(laplacian.tocsc(), count + 1, sigma=-1e-6, v0=initial_vector)
        except ArpackError:
            # ARPACK stalls on repeated eigenvalues, as in a complete graph. A small perturbation separates them.
            perturbed = laplacian + sparse.diags_array(EIGENVALUE_NOISE * initial_vector)
            values, vectors = eigsh(perturbed.tocsc(), count + 1, sigma=-1e-6, v0=initial_vector)
    return np.asarray(vectors[:, np.argsort(values)[1:]])


def _take_distinct_nodes(nodes: Iterable[int], count: int) -> list[int]:
    return list(dict.fromkeys(map(int, nodes)))[:count]
