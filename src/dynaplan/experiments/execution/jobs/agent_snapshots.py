"""Snapshots of trained agents: their state, and the arrays that the report plots."""

import numpy as np

from dynaplan.core import saving
from dynaplan.core.arrays import Arrays, FloatArray
from dynaplan.experiments.execution.jobs import engines
from dynaplan.experiments.execution.jobs.runs import Run

MAX_AGENT_STATE_BYTES = 50_000_000
TRAJECTORY_COUNT, MAX_TRAJECTORY_STEPS = 5, 400


def make_agent_snapshot(run: Run) -> Arrays:
    """Return the plot data of `run`, with the agent's state under "agent/" if it fits `MAX_AGENT_STATE_BYTES`."""
    arrays, agent_state = run.agent.get_plot_data(), run.agent.save_without_replay()
    arrays["schedule_time"] = np.array(run.get_schedule_time())
    if agent_state is not None and sum(array.nbytes for array in agent_state.values()) <= MAX_AGENT_STATE_BYTES:
        arrays |= saving.add_prefix("agent/", agent_state)
    if run.config.world.geometry:
        arrays["trajectories"] = _sample_trajectories(run)
    return arrays


def _sample_trajectories(run: Run) -> FloatArray:
    """Return positions of shape (TRAJECTORY_COUNT, MAX_TRAJECTORY_STEPS, 2), padded with NaN.

    The agent of `run` acts with its exploration policy, and does not learn.
    """
    environment = engines.make_environment(run.config)
    trajectories = np.full((TRAJECTORY_COUNT, MAX_TRAJECTORY_STEPS, 2), np.nan)
    for episode, trajectory in enumerate(trajectories):
        observation, _ = environment.reset(seed=episode)
        environment.unwrapped.set_schedule_time(*run.get_schedule_time())  # type: ignore[attr-defined]
        if run.config.world.settings.tasks:
            observation, info = environment.reset()
            if "announced_goal" in info:
                run.agent.announce(info["announced_goal"])
        for step in range(MAX_TRAJECTORY_STEPS):
            trajectory[step] = observation[:2]
            observation, _, terminated, _, _ = environment.step(run.agent.act(observation))
            if terminated:
                break
    return trajectories
