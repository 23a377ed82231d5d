"""Incremental update of a landmark hierarchy after a world has grown or changed locally.

Fitting level 1 dominates the cost of building, so only the options that can start at a changed state are refitted.
Uncovered states get new landmarks. The higher levels are about 100 times smaller, and are rebuilt.
"""

import numpy as np

from dynaplan.core.arrays import BoolArray, IntArray
from dynaplan.subgoals.landmarks.fitting import ReusedOptions
from dynaplan.subgoals.landmarks.graph import make_search
from dynaplan.subgoals.landmarks.hierarchy import (
    LandmarkHierarchy,
    build_landmarks,
    compute_spacing,
    get_first_level_config,
)
from dynaplan.subgoals.landmarks.placement import select_covering_nodes
from dynaplan.subgoals.landmarks.transitions import TransitionGraph, build_adjacency_graph

MIN_REUSED_FRACTION = 0.25
"""If at most this fraction of the landmarks can reuse their options, a full rebuild costs little more."""


def repair_landmarks(old: LandmarkHierarchy, transitions: TransitionGraph, has_changed: BoolArray) -> LandmarkHierarchy:
    """Return the hierarchy for `transitions`, reusing the unaffected options of `old`.

    `has_changed` is the mask of the states whose outcomes differ from those in `old`. The result's `look_aheads` counts
    only the repair.
    """
    state_count = transitions.dynamics.state_count
    if (
        not old.level_count
        or old.transitions.dynamics.state_count != state_count
        or old.transitions.cost_parameters.failure_cost != transitions.cost_parameters.failure_cost
        or old.transitions.baselines.landmark_gain != transitions.baselines.landmark_gain
    ):
        return build_landmarks(transitions)
    old_landmarks = old.get_level_states(1).astype(np.int64)
    first_model = old.options.first_model[: state_count + 1]
    starts = np.repeat(np.arange(state_count, dtype=np.int32), np.diff(first_model))
    models = old.options.models[: first_model[-1]]
    model_landmarks = models["node"] - old.first_node[1]

    is_reused = ~has_changed[old_landmarks]
    is_reused[model_landmarks[has_changed[starts]]] = False
    refitted = old_landmarks[~is_reused & transitions.can_leave[old_landmarks]]
    added, look_aheads = _select_additional_landmarks(old, transitions)
    landmarks = np.concatenate([old_landmarks[is_reused], refitted, added])
    if is_reused.sum() <= MIN_REUSED_FRACTION * len(landmarks):
        repaired = build_landmarks(transitions)
    else:
        reused_models = models[is_reused[model_landmarks]]
        reused_models["node"] = (np.cumsum(is_reused) - 1)[model_landmarks[is_reused[model_landmarks]]]
        reused = ReusedOptions(int(is_reused.sum()), starts[is_reused[model_landmarks]], reused_models)
        repaired = build_landmarks(transitions, landmarks, reused=reused)
    return repaired._replace(look_aheads=repaired.look_aheads + look_aheads)


def _select_additional_landmarks(old: LandmarkHierarchy, transitions: TransitionGraph) -> tuple[IntArray, int]:
    """Return landmarks for the states that `old` does not cover, and the look-aheads of selecting them."""
    state_count = transitions.dynamics.state_count
    is_covered = np.diff(old.options.first_model[: state_count + 1]) > 0
    is_covered[old.get_level_states(1)] = True
    candidates = np.flatnonzero(transitions.can_leave & ~is_covered & (np.diff(transitions.graph.first_edge) > 0))
    graph, search = build_adjacency_graph(transitions), make_search(state_count)
    spacing = compute_spacing(get_first_level_config(transitions), int(transitions.can_leave.sum()))
    added = select_covering_nodes(graph, search, np.random.default_rng(0).permutation(candidates), spacing, is_covered)
    return added, int(search.status["look_aheads"])
