"""The landmark hierarchy and its options, built once per world.

Level 0 is the states. Each higher level is a subset of the level below, and is built from that level alone: an option
to a level 1 landmark selects actions, an option to a level 2 landmark selects level 1 options, and so on.

If the transitions have baselines, options maximize expected value (`region_values`), and level 1 is the top level.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import IntArray, RecordArray
from dynaplan.core.saving import stored_as
from dynaplan.subgoals.landmarks.fitting import LandmarkOptions, ReusedOptions, build_landmark_graph, fit_options
from dynaplan.subgoals.landmarks.graph import EDGE, NONE, ReverseGraph, make_search
from dynaplan.subgoals.landmarks.placement import select_landmarks
from dynaplan.subgoals.landmarks.transitions import TransitionGraph, build_adjacency_graph, count_known_pairs


class LevelConfig(NamedTuple):
    """The parameters for building one level. Sizes are node counts, so they suit both corridors and open areas."""

    spacing: int
    """Every node is among this many nearest nodes of some landmark."""
    sample_count: int
    """The number of complete searches that estimate centrality."""
    overlap: float
    """The approximate number of options per node. More options reduce the loss, and cost more per selection."""
    goal_cell_count: float
    """The approximate number of cells that a goal search covers before it ascends a level."""


FIRST_LEVEL_CONFIG = LevelConfig(spacing=128, sample_count=4, overlap=8, goal_cell_count=2)
"""Level 0 dominates the look-aheads of both building and acting, so its sizes are small."""
EXPECTED_VALUE_CONFIG = LevelConfig(spacing=48, sample_count=4, overlap=16, goal_cell_count=9)
"""Among hazards, a detour through a landmark adds risk, so there are more landmarks and options to choose from."""
UPPER_LEVEL_CONFIG = LevelConfig(spacing=12, sample_count=32, overlap=10, goal_cell_count=5)
"""Searches over landmarks are cheap, and an error causes a long detour."""
LARGE_WORLD_LEVEL_CONFIG = LevelConfig(spacing=12, sample_count=32, overlap=16, goal_cell_count=10)
"""For level 3 and above in a large world, where errors accumulate over many levels and the cost is negligible."""
LARGE_WORLD_STATE_COUNT = 300_000
MAX_TOP_LEVEL_SIZE = 100
"""Searching this many nodes costs about as much as an additional level."""
MAX_LEVEL_SIZE_RATIO = 0.6
"""A level with more than this fraction of the nodes of the level below saves no work."""
EDGE_SLACK = 0.02
"""An edge between landmarks is pruned if a path of two edges costs at most this fraction more."""
MIN_CELL_SIZE = 32
"""Level 0 searches assume cells of at least this many states. Smaller searches save little, and miss hazards."""
MIN_STATE_COUNT = 32
"""A world with at most this many states has no landmarks, since every option would cover all of it."""


@stored_as(transitions="moves", node_states="state_of", upper_nodes="node_above")
class LandmarkHierarchy(NamedTuple):
    """All levels in one node index space: the states first, then level 1, and so on."""

    transitions: TransitionGraph
    graph: ReverseGraph
    """Both endpoints of an edge are on the same level."""
    options: LandmarkOptions
    """An option leads from a node to a landmark of the next level."""
    first_node: IntArray
    """The offset of each level's nodes, and finally the total node count."""
    node_states: IntArray
    """The state of each node."""
    upper_nodes: IntArray
    """For each node: the node of the same state on the next level, or NONE."""
    goal_reach: IntArray
    """For each level: the number of nodes that a goal search settles on it."""
    look_aheads: int
    """The cost of building the hierarchy, including the transition graph."""

    def get_level_states(self, level: int) -> IntArray:
        return self.node_states[self.first_node[level] : self.first_node[level + 1]]

    @property
    def level_count(self) -> int:
        """The number of levels above level 0."""
        return len(self.first_node) - 2


def build_landmarks(
    transitions: TransitionGraph,
    subgoals: IntArray | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
    reused: ReusedOptions | None = None,
) -> LandmarkHierarchy:
    """Build all levels. If `subgoals` is not None, those states are level 1.

    With `reused`, the subgoals retain their order, and the first `reused.landmark_count` retain their options.

    A world that is too small to benefit has no landmarks, and a goal search then covers all of its states.
    """
    search = make_search(transitions.dynamics.state_count)
    options: list[LandmarkOptions] = []
    graphs, level_landmarks, goal_reach = [build_adjacency_graph(transitions)], [], []
    node_count = int(transitions.can_leave.sum())
    is_large = node_count > LARGE_WORLD_STATE_COUNT
    uses_values = transitions.baselines.landmark_gain > 0
    while not (uses_values and options):
        graph, is_first_level = graphs[-1], len(graphs) == 1
        config = get_first_level_config(transitions) if is_first_level else UPPER_LEVEL_CONFIG
        if is_large and len(graphs) >= 3:
            config = LARGE_WORLD_LEVEL_CONFIG
        if is_first_level and subgoals is not None and reused:
            landmarks = subgoals
        elif is_first_level and subgoals is not None:
            landmarks = np.unique(subgoals[transitions.can_leave[subgoals]]).astype(np.int64)
        elif node_count > (MIN_STATE_COUNT if is_first_level else MAX_TOP_LEVEL_SIZE):
            spacing, path_graph = compute_spacing(config, node_count), transitions.graph if is_first_level else None
            landmarks = select_landmarks(graph, search, spacing, config.sample_count, path_graph)
            if len(landmarks) > MAX_LEVEL_SIZE_RATIO * node_count:
                break
        else:
            break
        if not len(landmarks):
            break
        cell_size = node_count / len(landmarks)
        if is_first_level:
            cell_size = max(cell_size, MIN_CELL_SIZE)
        should_refine = is_first_level and transitions.is_stochastic
        level_progress = progress if is_first_level else lambda fraction: None
        reach = round(config.overlap * cell_size)
        level_options = fit_options(
            graph,
            search,
            landmarks,
            reach,
            transitions,
            should_refine,
            level_progress,
            reused if is_first_level else None,
        )
        graphs.append(build_landmark_graph(landmarks, level_options, search, None if uses_values else EDGE_SLACK))
        options.append(level_options)
        level_landmarks.append(landmarks)
        goal_reach.append(round(config.goal_cell_count * cell_size))
        node_count = len(landmarks)
    if transitions.baselines.is_anytime:
        graphs[0] = transitions.graph
    look_aheads = count_known_pairs(transitions.dynamics) + int(search.status["look_aheads"])
    return _merge_levels(transitions, graphs, options, level_landmarks, goal_reach, look_aheads)


def get_first_level_config(transitions: TransitionGraph) -> LevelConfig:
    baselines = transitions.baselines
    return EXPECTED_VALUE_CONFIG if baselines.landmark_gain and not baselines.is_anytime else FIRST_LEVEL_CONFIG


def compute_spacing(config: LevelConfig, node_count: int) -> int:
    """Return `config.spacing`, reduced in a small world so that searches on adjacent levels have similar sizes."""
    return min(config.spacing, round(2 * math.sqrt(node_count)))


def _merge_levels(
    transitions: TransitionGraph,
    graphs: list[ReverseGraph],
    options: list[LandmarkOptions],
    level_landmarks: list[IntArray],
    goal_reach: list[int],
    look_aheads: int,
) -> LandmarkHierarchy:
    """Concatenate the levels into one node index space."""
    sizes = [len(graph.first_edge) - 1 for graph in graphs]
    first_node = np.cumsum([0, *sizes])
    states = [np.arange(sizes[0], dtype=np.int32)]
    upper_nodes = np.full(first_node[-1], NONE, np.int32)
    for level, landmarks in enumerate(level_landmarks):
        states.append(states[-1][landmarks])
        upper_nodes[first_node[level] + landmarks] = first_node[level + 1] + np.arange(len(landmarks))
    top_options = LandmarkOptions(np.zeros(0, EDGE), np.zeros(sizes[-1] + 1, np.int64))
    return LandmarkHierarchy(
        transitions=transitions,
        graph=ReverseGraph(*_concatenate_edge_tables(graphs, first_node[:-1])),
        options=LandmarkOptions(*_concatenate_edge_tables([*options, top_options], first_node[1:])),
        first_node=first_node,
        node_states=np.concatenate(states),
        upper_nodes=upper_nodes,
        goal_reach=np.array([*goal_reach, sizes[-1] + 1]),
        look_aheads=look_aheads,
    )


def _concatenate_edge_tables(
    tables: list[ReverseGraph] | list[LandmarkOptions], node_offsets: IntArray
) -> tuple[RecordArray, IntArray]:
    edges = np.concatenate([edges for edges, _ in tables], dtype=EDGE)
    level_offsets, edge_count = [], 0
    for (level_edges, edge_offsets), offset in zip(tables, node_offsets, strict=True):
        edges["node"][edge_count : edge_count + len(level_edges)] += offset
        level_offsets.append(edge_offsets[:-1] + edge_count)
        edge_count += len(level_edges)
    return edges, np.concatenate([*level_offsets, [edge_count]])
