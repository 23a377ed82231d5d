"""Search control by sampling: uniformly over the visited states, or along simulated trajectories."""

from typing import Any

import numpy as np

from dynaplan.core.jit import jit_helper, jit_inline, sample_fraction_pair, sample_uniform, scale_to_index
from dynaplan.tabular.dyna.learning.value_table import is_allowed, sample_allowed_choice, select_greedy_choice
from dynaplan.tabular.dyna.planning.backups import (
    back_up_action,
    back_up_choice,
    back_up_option,
    has_model,
    sample_modelled_choice,
    sample_next_state,
)
from dynaplan.tabular.dyna.state import TabularDynaState, get_action_count, get_choice_count
from dynaplan.tabular.models.primitive_model import NONE


@jit_inline
def plan_uniformly(agent: TabularDynaState, planning_steps: int) -> None:
    """Algorithms 6, 10 and 13: sample a visited state, then back up a tried action, a modelled option, or both."""
    params, samples = agent.hyperparameters, agent.samples
    # Sampling a batch before any backup lets the CPU overlap the chains of dependent memory accesses.
    for batch_start in range(0, planning_steps, len(samples)):
        batch_size = min(len(samples), planning_steps - batch_start)
        for index in range(batch_size):
            _draw_sample(agent, samples[np.uint64(index)])
        for index in range(batch_size):
            sample = samples[np.uint64(index)]
            if params.plans_with_actions:
                back_up_action(agent, sample.state, sample.action, params.step_size)
            if params.plans_with_options and sample.has_option:
                back_up_option(agent, sample.state, sample.slot, params.step_size)


@jit_inline
def _draw_sample(agent: TabularDynaState, sample: Any) -> None:
    """Fill the record `sample` with a state, an action and an option slot, all from one random number."""
    state_fraction, action_fraction = sample_fraction_pair(agent.random_state)
    state = sample.state = agent.visited_states[scale_to_index(state_fraction, agent.status.visited_state_count)[0]]
    counts, action_count = agent.state_counts[state], np.uint64(get_action_count(agent))

    includes_untried = agent.hyperparameters.untried_actions_stay
    candidate_count = action_count if includes_untried else np.uint64(counts.tried_action_count)
    index, option_fraction = scale_to_index(action_fraction, candidate_count)
    sample.action = index if includes_untried else agent.modelled_choices[state, index]
    if includes_untried and not is_allowed(agent, state, sample.action):
        sample.action = sample_allowed_choice(agent, state, get_action_count(agent))

    sample.has_option = counts.modelled_option_count > 0
    if agent.hyperparameters.plans_with_options and sample.has_option:
        option_index = scale_to_index(option_fraction, counts.modelled_option_count)[0]
        sample.slot = agent.modelled_choices[state, action_count + option_index]


@jit_helper
def plan_along_trajectories(agent: TabularDynaState, budget: int, real_state: int) -> None:
    """Make up to `budget` backups along a trajectory of the ε-greedy policy, simulated with the models.

    The trajectory restarts from `real_state` when it terminates or leaves the visited states.
    """
    params, status = agent.hyperparameters, agent.status
    for _ in range(budget):
        state = real_state if status.trajectory_state == NONE else status.trajectory_state
        if sample_uniform(agent.random_state) < params.epsilon:
            choice = sample_allowed_choice(agent, state, get_choice_count(agent))
        else:
            choice = select_greedy_choice(agent, state, get_choice_count(agent))
        if not has_model(agent, state, choice):
            choice = sample_modelled_choice(agent, state)

        status.trajectory_state = NONE
        if choice != NONE and is_allowed(agent, state, choice):
            back_up_choice(agent, state, choice, params.step_size)
            next_state = sample_next_state(agent, state, choice)
            if next_state != NONE and agent.state_counts[next_state].visit_count > 0:
                status.trajectory_state = next_state
