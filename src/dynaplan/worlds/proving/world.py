"""Construction of a `FiniteWorld` from the outcomes of an `MdpGenerator`."""

import numpy as np

from dynaplan.settings.base import validate_settings
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.finite.mdp import Dynamics, build_outcome_table, make_stationary_mdp
from dynaplan.worlds.finite.world import FiniteWorld
from dynaplan.worlds.proving.generators import GENERATORS


def build_generated_world(name: str, generator_name: str, settings: WorldSettings) -> FiniteWorld:
    """Build the world of `GENERATORS[generator_name]`, with the parameters in `settings.kwargs`."""
    outcomes = validate_settings(GENERATORS[generator_name], settings.kwargs, "world.kwargs").generate_outcomes()
    state, action, probability, reward, next_state, terminal = map(np.array, zip(*outcomes, strict=True))
    state_count, action_count = int(max(state.max(), next_state.max())) + 1, int(action.max()) + 1
    outcome_table = build_outcome_table(
        state * action_count + action,
        state_count * action_count,
        probability=probability,
        reward=reward,
        next_state=next_state,
        terminal=terminal,
    )
    start_probabilities = (np.arange(state_count) == 0).astype(float)
    mdp = make_stationary_mdp(Dynamics(state_count, action_count, *outcome_table), start_probabilities, settings)
    world = FiniteWorld(name, settings, mdp)
    world.key_material = mdp.outcomes
    return world
