"""An adapter from gymnax's interface to `JaxDynamics`.

gymnax's `step` may reset automatically, which loses the last observation of an episode, and its single `done` flag does
not distinguish truncation from termination. Model learning needs both, so this module recovers them.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dynaplan.core.errors import InputError
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.worlds.external.gymnax.flattening import FlatEnvironment, FlatState, GymnaxSnapshot, GymnaxStepResult
from dynaplan.worlds.external.gymnax.probing import GymnaxProbe, ResetMode
from dynaplan.worlds.external.gymnax.time_limits import (
    TIME_LIMIT_PARAMETER,
    CounterLimit,
    add_to_parameter,
    find_time_limits,
    get_declared_limit,
    replace_parameter,
)
from dynaplan.worlds.finite.mdp import DEFAULT_EPISODE_LIMIT
from dynaplan.worlds.vector_interfaces import ScheduleTime, StepOutcome


@jax.tree_util.register_static
class GymnaxDynamics:
    """A static pytree: JAX treats an instance as a constant, so `parameters` are compiled into the loop."""

    @use_jax_configuration
    def __init__(self, environment: Any, parameters: Any, episode_limit: int | None) -> None:
        """Probe `environment`. `episode_limit`, if set, replaces its time limit, whether longer or shorter."""
        if episode_limit and get_declared_limit(parameters):
            parameters = replace_parameter(parameters, TIME_LIMIT_PARAMETER, episode_limit)
        declared_limit = get_declared_limit(parameters) or 0
        # gymnax's default limit is 1, so 1 counts as unset. An environment with one-step episodes sets `done` itself.
        self.episode_limit = episode_limit or (declared_limit if declared_limit > 1 else None)

        probe = GymnaxProbe(FlatEnvironment(environment, parameters))
        limits = list(find_time_limits(probe, self.episode_limit or DEFAULT_EPISODE_LIMIT))
        last_steps = [limit.last_step for limit in limits]
        self.reset_mode = probe.detect_reset_mode(last_steps)
        if self.reset_mode in (ResetMode.OPAQUE, ResetMode.MANUAL):
            # A wrapper may OR its own termination condition into the flag that controls the reset.
            operand_probe = GymnaxProbe(FlatEnvironment(environment, parameters, forces_operands=True))
            mode = operand_probe.detect_reset_mode([operand_probe.repeat_step(step, step.state) for step in last_steps])
            if mode in (ResetMode.COMPLETE, ResetMode.PARTIAL):
                probe, self.reset_mode = operand_probe, mode
        self._flat_environment, self._uses_final_observation = (
            probe.flat_environment,
            probe.is_final_observation_valid(),
        )

        limits = [limit for limit in limits if limit.parameter_name != TIME_LIMIT_PARAMETER]
        self._apply_time_limits(limits, episode_limit)
        self._limit_names = [limit.parameter_name for limit in limits if limit.parameter_name]
        self._limit_names += [TIME_LIMIT_PARAMETER] if declared_limit else []
        self.environment, self.parameters, self.template = (
            environment,
            self._flat_environment.parameters,
            self._flat_environment.template,
        )
        self.is_standard = self.reset_mode is ResetMode.COMPLETE and not limits and hasattr(environment, "step_env")
        """Whether the environment resets and counts time as gymnax's base class does."""

    def reset(self, key: Array) -> FlatState:
        return self._flat_environment.reset(key)

    def step(self, key: Array, state: FlatState, action: Array, schedule_time: ScheduleTime) -> StepOutcome:
        return self.step_with_info(key, state, action)[0]

    def observe(self, state: FlatState) -> Array:
        leaves = jax.tree.leaves(self.unflatten_state(state).observation)
        return jnp.concatenate([leaf.astype(jnp.float32).ravel() for leaf in leaves])

    def unflatten_state(self, state: FlatState) -> GymnaxSnapshot:
        return self._flat_environment.unflatten_state(state)

    def step_with_info(self, key: Array, state: FlatState, action: Array) -> tuple[StepOutcome, Mapping[str, Any]]:
        """Return the outcome of `action` in `state`, and an `info` that has only the `action_mask`, if any."""
        for limit in self._extended_limits:
            state = limit.rewind_counter(state)
        result = self._flat_environment.step(key, state, action, self.parameters)
        is_done_without_limit, unlimited_state = self._step_without_limit(key, state, action, result)
        terminated = result.flags[0] if len(result.flags) == 2 else is_done_without_limit
        truncated = result.flags[1] if len(result.flags) == 2 else result.done & ~terminated

        if self.reset_mode in (ResetMode.COMPLETE, ResetMode.PARTIAL):
            next_state = result.continued_state
        elif self._uses_final_observation:
            next_state = _select_tree(result.done, result.final_state, result.state)
        elif self.reset_mode is ResetMode.OPAQUE:
            # The state after a termination is lost. Its value is 0, so the previous state can replace it.
            next_state = _select_tree(is_done_without_limit, state, unlimited_state)
        else:
            next_state = result.state

        restart_state = None
        if self.reset_mode is ResetMode.PARTIAL:
            restart_state = _select_tree(result.done, result.state, result.restarted_state)
        elif self.reset_mode is ResetMode.OPAQUE:
            restart_state = _select_tree(result.done, result.state, self.reset(jax.random.fold_in(key, 1)))
        return StepOutcome(next_state, result.reward, terminated, truncated, restart_state=restart_state), result.info

    def _apply_time_limits(self, limits: list[CounterLimit], episode_limit: int | None) -> None:
        """Replace `limits` by `episode_limit`.

        If that is None, set `self.episode_limit` to the shortest of `limits`.
        """
        self._fixed_limits = [limit for limit in limits if not limit.parameter_name]
        self._extended_limits = []
        if episode_limit is None:
            self.episode_limit = min((limit.length for limit in limits), default=self.episode_limit)
            return
        for limit in limits:
            if limit.parameter_name:
                extension = episode_limit - limit.length
                self._flat_environment.parameters = add_to_parameter(
                    self._flat_environment.parameters, limit.parameter_name, extension
                )
            elif limit.length < episode_limit:
                if limit.is_observed:
                    raise InputError(
                        f"world.episode_limit cannot be {episode_limit}: the environment's step truncates episodes "
                        f"after {limit.length} steps, by a counter that its observations show. Raise the limit in "
                        "the environment, or remove world.episode_limit."
                    )
                self._extended_limits.append(limit)

    def _step_without_limit(
        self, key: Array, state: FlatState, action: Array, result: GymnaxStepResult
    ) -> tuple[Array, FlatState]:
        """Return `done` and the next state as they would be if the time limit were later.

        If `done` is still True, the episode has terminated, even if it reached the limit on the same step.
        """
        if not (self._limit_names or self._fixed_limits):
            return result.done, result.state

        def step_with_later_limit() -> tuple[Array, FlatState]:
            parameters, rewound_state = self.parameters, state
            for name in self._limit_names:
                parameters = add_to_parameter(parameters, name, 1)
            for limit in self._fixed_limits:
                rewound_state = limit.rewind_counter(rewound_state)
            unlimited_result = self._flat_environment.step(key, rewound_state, action, parameters)
            return unlimited_result.done, unlimited_result.state

        done_and_state: tuple[Array, FlatState] = jax.lax.cond(
            result.done, step_with_later_limit, lambda: (result.done, result.state)
        )
        return done_and_state


def _select_tree(condition: Array, true_tree: Any, false_tree: Any) -> Any:
    return jax.tree.map(
        lambda true_leaf, false_leaf: jnp.where(condition, true_leaf, false_leaf), true_tree, false_tree
    )
