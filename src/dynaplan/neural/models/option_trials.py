"""Evaluation of options by real steps in any vector world: their arrival rates and the errors of their models."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import Array, Arrays, BoolArray, Float32Array, IntArray
from dynaplan.core.jax_configuration import restore_user_jax_configuration
from dynaplan.core.seeding import GlobalGenerators
from dynaplan.neural.networks.features import StateNormalizer
from dynaplan.neural.observation_encoding import ObservationEncoder
from dynaplan.worlds.world import Environment, World

TRIAL_BUDGET_FRACTION, MIN_TRIAL_BUDGET, MAX_TRIAL_BUDGET = 0.1, 500, 20_000
"""The step budget as a fraction of the pretraining steps, and its limits. No agent learns from these steps."""
MIN_STEPS_PER_OPTION = 25
"""Added to the minimum budget for each option, so that each of hundreds gets one or two trials."""
MAX_TRIAL_STEPS = 100
"""A trial fails after this many steps, which is about ten times an option's typical duration."""
MAX_STEPS_BETWEEN_TRIALS = 10
"""The maximum number of random steps after a trial, which change the start state of the next one."""
TRIAL_STREAM_ID = 7


class TrialOptionSet(NamedTuple):
    """Options as functions of a state vector."""

    subgoals: Array
    normalizer: StateNormalizer
    radii: Array
    failure_distance: float
    list_available_options: Callable[[Float32Array], IntArray]
    """Maps a state to the indices of the options that can start in it."""
    predict_step: Callable[[Float32Array, BoolArray, int], tuple[int, float]]
    """Maps a state, its mask and an option index to the option's action and predicted discount."""


def compute_host_distances(state: Array, positions: Array, normalizer: StateNormalizer) -> Array:
    """Compute `StateNormalizer.compute_distances` for one `state` in NumPy, which is faster than a JAX call."""
    position_size = positions.shape[-1]
    return np.asarray(
        np.sqrt(
            2
            * np.mean(
                ((state[:position_size] - positions) / np.asarray(normalizer.width)[:position_size]) ** 2, axis=-1
            )
        )
    )


def run_option_trials(world: World, options: TrialOptionSet, pretraining_steps: int, seed: int) -> Arrays:
    """Return arrays with one row for each trial. Each trial runs the available option with the fewest trials."""
    min_budget = MIN_TRIAL_BUDGET + MIN_STEPS_PER_OPTION * len(options.subgoals)
    step_budget = np.clip(TRIAL_BUDGET_FRACTION * pretraining_steps, min_budget, MAX_TRIAL_BUDGET)
    generator, trial_counts = np.random.default_rng([seed, TRIAL_STREAM_ID]), np.zeros(len(options.subgoals))
    rows = []
    with GlobalGenerators(seed), world.make_environment(random_steps=2 * MAX_TRIAL_BUDGET) as environment:
        trial_environment = _TrialEnvironment(world, environment, generator)
        while trial_environment.step_count < step_budget:
            if len(available_options := options.list_available_options(trial_environment.state)):
                option = int(
                    available_options[
                        (trial_counts[available_options] + generator.random(len(available_options))).argmin()
                    ]
                )
                prediction = options.predict_step(trial_environment.state, trial_environment.mask, option)[1]
                if (outcome := _run_trial(trial_environment, options, option, world.gamma)) is not None:
                    rows.append((option, *outcome, prediction))
                    trial_counts[option] += 1
            trial_environment.randomize_state()
    option, arrived, real_discount, predicted_discount = np.reshape(rows, (-1, 4)).T
    return {
        "subgoals": np.asarray(options.subgoals),
        "option": option.astype(int),
        "arrived": arrived > 0,
        "real_discount": real_discount,
        "predicted_discount": predicted_discount,
    }


def _run_trial(
    trial_environment: "_TrialEnvironment", options: TrialOptionSet, option: int, gamma: float
) -> tuple[bool, float] | None:
    """Return whether `option` arrived and its discount, or None if a time limit truncated the trial."""
    for step_count in range(1, MAX_TRIAL_STEPS + 1):
        trial_environment.step(options.predict_step(trial_environment.state, trial_environment.mask, option)[0])
        distance = compute_host_distances(trial_environment.state, options.subgoals[option], options.normalizer)
        if distance < options.radii[option]:
            return True, 0.0 if trial_environment.terminated else gamma**step_count
        if trial_environment.terminated or distance > options.failure_distance:
            break
        if trial_environment.truncated:
            return None
    return False, 0.0


class _TrialEnvironment:
    def __init__(self, world: World, environment: Environment, generator: np.random.Generator) -> None:
        self._environment, self._generator, self._encoder = environment, generator, ObservationEncoder(world)
        self._start_states = None
        if world.state_sampler:  # random steps would cover the state space too slowly
            states = world.state_sampler.make_state_grid().reshape(-1, world.spaces.vector_size)
            self._start_states = states[world.state_sampler.is_valid_state(states)]
        self.step_count = 0
        self._reset_episode(seed=int(generator.integers(2**31)))

    def step(self, action: int) -> None:
        with restore_user_jax_configuration():
            observation, _, self.terminated, self.truncated, info = self._environment.step(
                self._encoder.actions[action]
            )
        self._record_observation(observation, info.get("action_mask"))
        self.step_count += 1

    def randomize_state(self) -> None:
        """Move to a random non-terminal state, by a reset or by random steps."""
        if self._start_states is not None:
            self._reset_episode()
            return
        for _ in range(1 + self._generator.integers(MAX_STEPS_BETWEEN_TRIALS)):
            if not (self.terminated or self.truncated):
                self.step(int(self._generator.choice(np.flatnonzero(self.mask))))
        if self.terminated or self.truncated:
            self._reset_episode()

    def _reset_episode(self, seed: int | None = None) -> None:
        arguments: dict[str, Any] = {} if seed is None else {"seed": seed}
        if self._start_states is not None:
            arguments |= {"options": {"state": self._generator.choice(self._start_states)}}
            self.step_count += 1
        with restore_user_jax_configuration():
            observation, info = self._environment.reset(**arguments)
        self.terminated = self.truncated = False
        self._record_observation(observation, info.get("action_mask"))

    def _record_observation(self, observation: object, mask: Array | None) -> None:
        self.state = self._encoder.encode_observation(observation)
        self.mask = np.ones(len(self._encoder.actions), bool) if mask is None else np.asarray(mask, bool)
