"""Detection, by trial steps, of how a JAX environment counts steps and resets. Its interface declares neither."""

import enum
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.worlds.external.gymnax.flattening import FlatEnvironment, FlatState, GymnaxStepResult
from dynaplan.worlds.rollouts.jax_episodes import make_jax_key

TRIAL_STEPS, TRIAL_RESETS = 200, 8
SAMPLE_COUNT = 25
"""A hypothesis is checked on about this many trial steps, and rejected if one contradicts it."""
MAX_COUNTERS = 16


class ResetMode(enum.Enum):
    MANUAL = enum.auto()
    """`step` does not reset."""
    COMPLETE = enum.auto()
    """`step` resets the whole state, and forcing its flags controls that."""
    PARTIAL = enum.auto()
    """Like `COMPLETE`, but part of the state persists across episodes."""
    OPAQUE = enum.auto()
    """`step` resets, and forcing its flags does not prevent that."""


class StepCounter(NamedTuple):
    """An element of the state that starts at `initial_value`, and changes by `increment` on every step."""

    leaf_index: int
    element_index: int
    initial_value: float
    increment: float

    def count_steps(self, state: FlatState) -> Any:
        return (state[self.leaf_index].ravel()[self.element_index] - self.initial_value) / self.increment

    def set_step_count(self, state: FlatState, step_count: Any) -> FlatState:
        """Return `state` with the counter as it is after `step_count` steps."""
        leaf = jnp.asarray(state[self.leaf_index])
        value = jnp.asarray(self.initial_value + step_count * self.increment).astype(leaf.dtype)
        leaf = leaf.ravel().at[self.element_index].set(value).reshape(leaf.shape)
        return *state[: self.leaf_index], leaf, *state[self.leaf_index + 1 :]


class ProbeStep(NamedTuple):
    random_bits: Any
    state: FlatState
    action: Any
    result: GymnaxStepResult


class GymnaxProbe:
    """`TRIAL_STEPS` random steps, with an explicit `reset` after each episode. Results are stored as NumPy arrays."""

    def __init__(self, flat_environment: FlatEnvironment) -> None:
        self.flat_environment = flat_environment
        self._step = jax.jit(
            lambda bits, state, action: flat_environment.step(
                make_jax_key(bits), state, action, flat_environment.parameters
            )
        )
        reset, generator = jax.jit(lambda bits: flat_environment.reset(make_jax_key(bits))), np.random.default_rng(0)
        actions = flat_environment.trial_actions
        all_bits = generator.integers(2**32, size=(TRIAL_RESETS + TRIAL_STEPS, 2), dtype=np.uint32)
        self.initial_states = [jax.device_get(reset(bits)) for bits in all_bits[:TRIAL_RESETS]]
        self.nonterminal_steps: list[ProbeStep] = []
        self.final_steps: list[ProbeStep] = []
        state = self.initial_states[0]
        for bits in all_bits[TRIAL_RESETS:]:
            action = actions[generator.integers(len(actions))]
            sample = ProbeStep(bits, state, action, jax.device_get(self._step(bits, state, action)))
            (self.final_steps if sample.result.done else self.nonterminal_steps).append(sample)
            state = (
                self.initial_states[len(self.final_steps) % TRIAL_RESETS] if sample.result.done else sample.result.state
            )
        self.samples = self.nonterminal_steps[:: 1 + len(self.nonterminal_steps) // SAMPLE_COUNT]
        self.counters = list(self._find_counters())[:MAX_COUNTERS] if self.nonterminal_steps else []

    def repeat_step(self, sample: ProbeStep, state: FlatState) -> ProbeStep:
        """Take a step from `state` with the action and random bits of `sample`."""
        result = jax.device_get(self._step(sample.random_bits, jax.device_get(state), sample.action))
        return sample._replace(state=state, result=result)

    def detect_reset_mode(self, final_steps: Sequence[ProbeStep]) -> ResetMode:
        """Classify how `step` resets. `final_steps` are episode-ending steps besides those of the trial."""
        if self._has_unforceable_reset([*self.final_steps, *final_steps]):
            return ResetMode.OPAQUE
        samples = self.samples or self.final_steps[:SAMPLE_COUNT]
        continued = _stack_states([sample.result.continued_state for sample in samples])
        restarted = _stack_states([sample.result.restarted_state for sample in samples])
        # An element is reset if it depends on the previous state only when no flag is set.
        perturbed = [self.repeat_step(sample, _perturb_state(sample.state, "bif")).result for sample in samples]
        is_continued = _find_differences(continued, _stack_states([result.continued_state for result in perturbed]))
        is_persistent = _find_differences(restarted, _stack_states([result.restarted_state for result in perturbed]))
        initial = _stack_states(self.initial_states)
        is_initial = _find_differences(initial, initial[0]) | ~_find_differences(restarted, initial[0])
        is_forced = _find_differences(restarted, continued)
        # A wrapper may clear its own statistics around an environment that does not reset, but not the observation.
        observation_size = sum(
            leaf.size for leaf in self.initial_states[0][: self.flat_environment.observation_leaf_count]
        )
        is_observation_reset = (
            is_forced[:observation_size].any() or not _find_differences(continued, initial[0])[:observation_size].any()
        )
        if not (is_observation_reset and (is_continued & ~is_persistent & is_initial & is_forced).any()):
            return ResetMode.MANUAL
        rekeyed_state = self.repeat_step(samples[0], _perturb_state(samples[0].state, "u")).result.restarted_state
        is_persistent |= _find_differences(_stack_states([rekeyed_state]), restarted[0])
        return ResetMode.PARTIAL if is_persistent.any() else ResetMode.COMPLETE

    def is_final_observation_valid(self) -> bool:
        """Return whether `info["final_observation"]` equals the observation, or is constant padding, within episodes.

        Otherwise a wrapper has transformed the observation, but not the final observation.
        """
        results = [sample.result for sample in self.samples or self.final_steps]
        if results[0].final_state is None:
            return False
        leaf_count = self.flat_environment.observation_leaf_count
        final_observations = _stack_states(
            [result.final_state[:leaf_count] for result in results if result.final_state]
        )
        observations = _stack_states([result.state[:leaf_count] for result in results])
        return not (
            self.samples
            and _find_differences(final_observations, observations).any()
            and _find_differences(final_observations, final_observations[0]).any()
        )

    def _find_counters(self) -> Iterator[StepCounter]:
        for index in range(self.flat_environment.observation_leaf_count, len(self.initial_states[0])):
            if self.initial_states[0][index].dtype == bool:
                continue
            initial = _stack_states([(state[index],) for state in self.initial_states])
            increments = _stack_states([(sample.result.state[index],) for sample in self.nonterminal_steps])
            increments -= _stack_states([(sample.state[index],) for sample in self.nonterminal_steps])
            has_constant_increment = np.isclose(increments, increments[0], rtol=1e-3, atol=0).all(axis=0) & (
                increments[0] != 0
            )
            for element in np.flatnonzero(has_constant_increment & ~_find_differences(initial, initial[0])).tolist():
                yield StepCounter(index, element, initial[0, element].item(), increments[0, element].item())

    def _has_unforceable_reset(self, final_steps: Sequence[ProbeStep]) -> bool:
        """Return whether a counter, or else the whole state, has its initial value after each of `final_steps`."""
        states = [sample.result.continued_state for sample in final_steps]
        if not states or not self.nonterminal_steps:
            return False
        return (
            any(all(abs(counter.count_steps(state)) < 0.5 for state in states) for counter in self.counters)
            or not _find_differences(_stack_states([*states, *self.initial_states]), _stack_states(states[:1])).any()
        )


def _stack_states(states: Sequence[Sequence[Array]]) -> Any:
    """Return the concatenated leaves of `states`: float64, of shape (state, element)."""
    return np.array([np.concatenate([np.ravel(leaf) for leaf in state], dtype=float) for state in states])


def _find_differences(first: Any, second: Any) -> Any:
    """Return, for each column, whether `first` and `second` differ in any row. NaN equals NaN."""
    return ((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=0)


def _perturb_state(state: FlatState, dtype_kinds: str) -> FlatState:
    """Change every leaf whose `dtype.kind` is in `dtype_kinds`. Random keys are unsigned."""
    return tuple(
        leaf if leaf.dtype.kind not in dtype_kinds else ~leaf if leaf.dtype == bool else leaf + leaf.dtype.type(1)
        for leaf in state
    )
