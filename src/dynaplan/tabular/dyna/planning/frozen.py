"""Acting after learning has stopped: the models are fixed, and values change only by planning for an announced goal."""

import math

import numpy as np

from dynaplan.core.jit import Box, jit_entry_point
from dynaplan.tabular.dyna.learning.value_table import select_greedy_choice
from dynaplan.tabular.dyna.planning import sampling, sweeping
from dynaplan.tabular.dyna.state import (
    NO_BONUS,
    PRIORITIZED,
    UNIFORM,
    TabularDynaState,
    get_action_count,
    get_backup_budget,
    get_choice_count,
    get_first_action,
    reduce_backup_deficit,
)
from dynaplan.tabular.models.primitive_model import NONE


def disable_exploration(agent: TabularDynaState) -> TabularDynaState:
    """Return a view of `agent`, with the same arrays, whose planning has no bonus and backs up no untried action."""
    return agent._replace(hyperparameters=agent.hyperparameters._replace(bonus=NO_BONUS, untried_actions_stay=False))


def lower_untried_values(agent: TabularDynaState, horizon: float) -> None:
    """Give each choice whose first action is untried the value of the largest step cost, repeated for `horizon` steps.

    No later step corrects its initial value, which would otherwise attract every plan.
    """
    model, values = agent.model, agent.values
    outcomes = model.outcomes[: model.status["outcome_count"]]
    untried_value = outcomes["mean_reward"][outcomes["discount"] > 0].min(initial=0) * horizon
    action_count = model.pairs.shape[1]
    is_untried = model.pairs["first"] == NONE
    option_actions = agent.options.slots["action"][:, : values.shape[1] - action_count]
    is_untried = np.hstack([is_untried, np.take_along_axis(is_untried, option_actions, axis=1)])
    values[is_untried & (values > -math.inf)] = untried_value
    agent.max_values[:] = values.max(axis=1)


@jit_entry_point
def plan_and_act(box: Box[TabularDynaState], state: int) -> int:
    """Spend one step's budget of backups if a goal is announced, and return a greedy action for `state`."""
    agent = box.content
    params, status = agent.hyperparameters, agent.status
    if agent.model.status.goal != NONE and status.visited_state_count > 0:
        reduce_backup_deficit(agent)
        if params.search_control == UNIFORM:
            sampling.plan_uniformly(agent, params.planning_steps)
        elif params.search_control == PRIORITIZED:
            sweeping.run_sweep(agent, get_backup_budget(agent))
        else:
            sampling.plan_along_trajectories(agent, get_backup_budget(agent), state)
    choice = select_greedy_choice(agent, state, get_choice_count(agent))
    status.option_uses += choice >= get_action_count(agent)
    return get_first_action(agent, state, choice)
