"""Evaluation of pretrained models against the true dynamics, across the state space.

This requires a world with a `state_sampler`. In other worlds, `option_trials.py` evaluates the options.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.arrays import Arrays
from dynaplan.neural.models.option_models import NeuralOptionModels, OptionNetworks
from dynaplan.neural.models.primitive_model import NeuralPrimitiveModel, PrimitiveModelNetworks
from dynaplan.neural.networks.replay import TransitionBatch
from dynaplan.worlds.vector_interfaces import JaxDynamics, ScheduleTime, StepOutcome
from dynaplan.worlds.world import World

ROLLOUTS_PER_OPTION = 1000
"""Enough to estimate an option's arrival rate to within one or two percentage points."""
MAX_ROLLOUT_STEPS = 300
"""A rollout fails after this many steps, which is about twenty times an option's typical duration."""


def evaluate_options(world: World, networks: OptionNetworks, models: NeuralOptionModels) -> Arrays:
    """Return each option's heat maps, and the results of rollouts from its initiation set, stacked by option."""
    assert world.state_sampler is not None
    dynamics, generator = world.get_jax_dynamics(), np.random.default_rng(0)
    grid = world.state_sampler.make_state_grid()
    grid_states = jnp.array(grid.reshape(-1, grid.shape[-1]))
    option_results = []
    for option, subgoal in enumerate(np.asarray(models.subgoals)):
        starts = jnp.array(
            world.state_sampler.sample_states_near(subgoal, float(models.reach), 2 * ROLLOUTS_PER_OPTION, generator)
        )
        # Starting on a goal ends the episode before any option can act.
        is_on_goal = _step_batch(dynamics, starts, jnp.zeros(len(starts), int)).terminated
        starts = jnp.resize(
            starts[models.can_start(starts)[:, option] & ~is_on_goal], (ROLLOUTS_PER_OPTION, starts.shape[1])
        )
        real_discount = _run_rollouts(networks, dynamics, world.gamma, models, option, starts)
        grid_prediction = networks.predict_outcomes(models, option, grid_states)
        can_start = models.can_start(grid_states)[:, option]
        option_results.append(
            {
                "reward_map": jnp.where(can_start, grid_prediction.reward, jnp.nan).reshape(grid.shape[:2]),
                "discount_map": jnp.where(can_start, grid_prediction.discount, jnp.nan).reshape(grid.shape[:2]),
                "starts": starts[:, : world.spaces.position_size],
                "arrived": real_discount > 0,
                "real_discount": real_discount,
                "predicted_discount": networks.predict_outcomes(models, option, starts).discount,
            }
        )
    return {name: np.stack([result[name] for result in option_results]) for name in option_results[0]}


def evaluate_primitive_model(world: World, networks: PrimitiveModelNetworks, model: NeuralPrimitiveModel) -> Arrays:
    """Return the errors of `model`, each of shape (actions, grid rows, grid columns), with NaN at invalid states."""
    if world.state_sampler is None:
        return {}
    grid, action_count = world.state_sampler.make_state_grid(), len(world.spaces.actions)
    grid_states = jnp.array(grid.reshape(-1, grid.shape[-1]))
    states = jnp.tile(grid_states, (action_count, 1))
    actions = jnp.repeat(jnp.arange(action_count), len(grid_states))
    true_outcome = _step_batch(world.get_jax_dynamics(), states, actions)
    discount, no_masks = jnp.where(true_outcome.terminated, 0, world.gamma), states[:, :0]
    prediction = networks.predict_outcomes(
        model,
        TransitionBatch(states, actions, true_outcome.reward, discount, true_outcome.next_state, no_masks, no_masks),
    )

    # A terminal step has no next state.
    state_error = jnp.where(
        true_outcome.terminated, jnp.nan, jnp.linalg.norm(prediction.next_state - true_outcome.next_state, axis=1)
    )
    errors = {
        "next_state_error": state_error,
        "reward_error": jnp.abs(prediction.reward - true_outcome.reward),
        "discount_error": jnp.abs(prediction.discount - discount),
    }
    is_valid = world.state_sampler.is_valid_state(np.asarray(states))
    return {name: np.where(is_valid, error, np.nan).reshape(-1, *grid.shape[:2]) for name, error in errors.items()}


@jax.jit
def _step_batch(dynamics: JaxDynamics, states: Array, actions: Array) -> StepOutcome:
    keys = jax.random.split(jax.random.key(0), len(states))
    return jax.vmap(lambda key, state, action: dynamics.step(key, state, action, ScheduleTime()))(keys, states, actions)


@functools.partial(jax.jit, static_argnums=0)
def _run_rollouts(
    networks: OptionNetworks,
    dynamics: JaxDynamics,
    gamma: float,
    models: NeuralOptionModels,
    option: int,
    starts: Array,
) -> Array:
    """Return the discount on arrival of a rollout of `option` from each of `starts`.

    It is 0 if the rollout leaves the option's training region or never arrives.
    """

    def run_step(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        states, is_running, discount = carry
        actions = networks.predict_outcomes(models, option, states, active_rows=is_running).action
        outcome = _step_batch(dynamics, states, actions)
        has_arrived = is_running & models.has_arrived(outcome.next_state)[:, option]
        is_running &= models.is_in_training_region(outcome.next_state)[:, option] & ~outcome.terminated
        return outcome.next_state, is_running, jnp.where(has_arrived, gamma ** (index + 1), discount)

    initial_carry = starts, jnp.ones(len(starts), bool), jnp.zeros(len(starts))
    discount: Array = jax.lax.fori_loop(0, MAX_ROLLOUT_STEPS, run_step, initial_carry)[2]
    return discount
