"""The batched driver: runs of equal shapes advance under `vmap`, and stay stacked on the device between segments."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.episode_log import EpisodeLog, RolloutSegment
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.neural.agent import NeuralAlgorithm
from dynaplan.neural.driver import JaxDriver, JaxEnvironmentConfig, make_loop_state, take_step
from dynaplan.neural.networks.network import list_parameter_arrays
from dynaplan.neural.networks.random_streams import RandomStream
from dynaplan.neural.networks.stacking import extract_tree, stack_trees
from dynaplan.worlds.rollouts.jax_episodes import JaxEpisode


class DeviceRunState(NamedTuple):
    """The device state of one run or, with a leading axis on every array, of a batch."""

    agent: Any
    episode: JaxEpisode
    random_stream: RandomStream


class BatchDriver:
    """Owns the state of the runs of `drivers`, which must share their world, algorithm and step count."""

    @use_jax_configuration
    def __init__(self, drivers: Sequence[JaxDriver]) -> None:
        self._drivers = drivers
        self._algorithm, self._environment_config = drivers[0].agent.algorithm, drivers[0].environment_config
        self._states = stack_trees(
            [DeviceRunState(driver.agent.state, driver.episode, driver.random_stream) for driver in drivers]
        )
        for driver in drivers:
            driver.agent.state = None  # frees the unstacked copy

    @use_jax_configuration
    def run_segment(
        self, segments: Mapping[int, RolloutSegment], logs: Sequence[EpisodeLog]
    ) -> dict[int, FloatingPointError]:
        """Run one segment, write its steps to `logs`, and return the errors of the runs that failed in it.

        `segments` and the errors are keyed by run index. A run that is not in `segments` is advanced but not logged.
        """
        first_segment = next(iter(segments.values()))
        columns = zip(*(segments.get(index, first_segment) for index in range(len(self._drivers))), strict=True)
        stacked_segment = RolloutSegment._make(map(np.array, columns))
        self._states, *outputs = run_batched_segment(
            self._algorithm, self._states, stacked_segment, self._environment_config, first_segment.max_steps
        )
        (records, is_finite), errors = jax.device_get(outputs), {}
        for index in segments:
            try:
                self._drivers[index].write_log(records[index, : first_segment.max_steps], logs[index])
                self._drivers[index].agent.check_finite(is_finite[index])
            except FloatingPointError as error:
                errors[index] = error
        return errors

    @use_jax_configuration
    def copy_to_runs(self) -> None:
        """Copy each run's current state to its driver and its agent."""
        for index, driver in enumerate(self._drivers):
            driver.agent.state, driver.episode, driver.random_stream = extract_tree(self._states, index)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def run_batched_segment(
    algorithm: NeuralAlgorithm,
    states: DeviceRunState,
    segments: RolloutSegment,
    config: JaxEnvironmentConfig,
    step_count: int,
) -> tuple[DeviceRunState, Array, Array]:
    """Return the states after `step_count` steps, each run's step records, and whether its parameters are finite."""

    def advance_run(state: DeviceRunState, segment: RolloutSegment) -> tuple[DeviceRunState, Array, Array]:
        step_function = functools.partial(take_step, algorithm, config, segment)
        loop = jax.lax.fori_loop(0, step_count, step_function, make_loop_state(*state))
        is_finite = jnp.array([jnp.isfinite(array).all() for array in list_parameter_arrays(loop.agent)]).all()
        return DeviceRunState(loop.agent, loop.episode, loop.random_stream), loop.records, is_finite

    return jax.vmap(advance_run)(states, segments)
