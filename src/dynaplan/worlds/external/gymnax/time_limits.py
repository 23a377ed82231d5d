"""Detection of a JAX environment's time limit, whether it is a parameter, an attribute or a constant.

An episode end is a time limit if a step counter causes it in every state, and either the observation does not depend on
that counter or `step` reports it as `truncated`. An observed countdown is part of the task.
"""

import copy
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.worlds.external.gymnax.flattening import FlatEnvironment, FlatState
from dynaplan.worlds.external.gymnax.probing import GymnaxProbe, ProbeStep, StepCounter
from dynaplan.worlds.rollouts.jax_episodes import make_jax_key

TIME_LIMIT_PARAMETER = "max_steps_in_episode"
"""The name of gymnax's parameter for the time limit."""
MAX_SCANNED_STEPS = 1_000_000


class CounterLimit(NamedTuple):
    counter: StepCounter
    length: int
    """The number of steps in an episode that reaches the limit."""
    is_observed: bool
    parameter_name: str | None
    """The parameter that sets the limit, or None if it is an attribute or a constant."""
    last_step: ProbeStep

    def rewind_counter(self, state: FlatState) -> FlatState:
        """Return `state`, with the counter at its initial value if the next step could reach the limit."""
        tolerance = 0.5 if self.counter.increment.is_integer() else 1.5  # float increments accumulate rounding error
        step_count = self.counter.count_steps(state)
        is_near_limit = step_count >= self.length - 1 - tolerance
        return jax.tree.map(functools.partial(jnp.where, is_near_limit), self.counter.set_step_count(state, 0), state)  # type: ignore[no-any-return]


def find_time_limits(probe: GymnaxProbe, max_length: int) -> Iterator[CounterLimit]:
    """Yield the limits of at most `max_length` steps, by setting each counter of `probe` to every step count."""
    for counter in probe.counters:
        first_sample = probe.samples[0]
        scan = jax.jit(
            functools.partial(_scan_counter, probe.flat_environment, counter, min(max_length, MAX_SCANNED_STEPS))
        )
        is_ending, checksums = jax.device_get(scan(first_sample.random_bits, first_sample.state, first_sample.action))
        for step_count in np.flatnonzero(is_ending[1:]) + 1:
            steps = (
                probe.repeat_step(sample, counter.set_step_count(sample.state, step_count)) for sample in probe.samples
            )
            if all(step.result.flags[-1] for step in steps):
                last_step = probe.repeat_step(first_sample, counter.set_step_count(first_sample.state, step_count))
                length = int(step_count) + 1
                # A periodic feature, such as the parity of the counter, does not determine the remaining step count.
                is_observed = bool((checksums[:length] == checksums[length - 2]).sum() == 1)
                if not is_observed or len(first_sample.result.flags) == 2:
                    name = _find_parameter(probe.flat_environment, last_step, length)
                    yield CounterLimit(counter, length, is_observed, name, last_step)
                break


def get_declared_limit(parameters: Any) -> int | None:
    """Return `max_steps_in_episode` from `parameters`, or None if it is missing or infinite."""
    limit = _get_parameter(parameters, TIME_LIMIT_PARAMETER)
    return None if limit is None or limit == float("inf") else int(limit)


def add_to_parameter(parameters: Any, name: str, amount: int) -> Any:
    """Return a copy of `parameters` in which `name` is greater by `amount`."""
    return replace_parameter(parameters, name, _get_parameter(parameters, name) + amount)


def replace_parameter(parameters: Any, name: str, value: Any) -> Any:
    if isinstance(parameters, Mapping):
        return {**parameters, name: value}
    if isinstance(parameters, tuple):
        return parameters._replace(**{name: value})  # type: ignore[attr-defined]
    new_parameters = copy.copy(parameters)
    object.__setattr__(new_parameters, name, value)  # gymnax's dataclasses are frozen
    return new_parameters


def _get_parameter(parameters: Any, name: str) -> Any:
    return parameters.get(name) if isinstance(parameters, Mapping) else getattr(parameters, name, None)


def _list_parameter_names(parameters: Any) -> list[str]:
    if dataclasses.is_dataclass(parameters):
        return [field.name for field in dataclasses.fields(parameters)]
    if isinstance(parameters, Mapping):
        return list(parameters)
    return list(getattr(parameters, "_fields", None) or getattr(parameters, "__dict__", ()))


def _scan_counter(
    flat_environment: FlatEnvironment,
    counter: StepCounter,
    length: int,
    random_bits: Array,
    state: FlatState,
    action: Array,
) -> Any:
    """Return the last flag and an observation checksum after one step, for each counter value in `range(length)`."""

    def take_step(step_count: Array) -> tuple[Array, Array]:
        result = flat_environment.step(
            make_jax_key(random_bits), counter.set_step_count(state, step_count), action, flat_environment.parameters
        )
        leaves = result.continued_state[: flat_environment.observation_leaf_count]
        words = jnp.concatenate([leaf.astype(jnp.float32).ravel() for leaf in leaves]).view(jnp.uint32)
        weights = np.random.default_rng(0).integers(2**32, size=len(words), dtype=np.uint32) | 1
        return result.flags[-1], ((words ^ (words >> 16)) * weights).sum()

    return jax.lax.map(take_step, jnp.arange(length))


def _find_parameter(flat_environment: FlatEnvironment, last_step: ProbeStep, length: int) -> str | None:
    """Return the parameter that is within 1 of `length`, and postpones the limit when it is raised by 1."""
    for name in _list_parameter_names(flat_environment.parameters):
        value = _get_parameter(flat_environment.parameters, name)
        is_number = isinstance(value, int | float | np.number | np.ndarray | Array) and np.ndim(value) == 0
        if is_number and not isinstance(value, bool) and length - 1 <= value <= length + 1:
            step = functools.partial(
                flat_environment.step, parameters=add_to_parameter(flat_environment.parameters, name, 1)
            )
            arguments = make_jax_key(last_step.random_bits), last_step.state, last_step.action
            try:
                if not jax.jit(step)(*arguments).flags[-1]:
                    return name
            except (TypeError, ValueError):  # the parameter sets the shape of an array
                continue
    return None
