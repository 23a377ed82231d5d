"""Estimates of the time and memory of a run, for the memory limit and the progress bar."""

from itertools import pairwise

from dynaplan.core.errors import InputError
from dynaplan.experiments.configuration.run_configs import RunConfig
from dynaplan.settings.option_critic import OptionCriticSettings

MAX_RUN_BYTES = 32 * 10**9
_ASSUMED_EPISODE_LENGTH = 30
"""Steps per episode. It affects only the accuracy of the progress bar."""
_PYTHON_STEP_COST = 100
"""The duration of a step through the Python driver, in compiled steps."""


def estimate_run_cost(config: RunConfig) -> float:
    """Return a cost that is proportional to the duration of a run, comparable within one experiment."""
    budget, agent = config.run.budget, config.run.agent
    step_count = budget.steps or _ASSUMED_EPISODE_LENGTH * (budget.episodes or 0)
    uses_python_driver = config.has_user_agent or (config.world.is_tabular and not config.world.compiled_step)
    return step_count * (_PYTHON_STEP_COST if uses_python_driver else agent.relative_step_cost)


def estimate_memory_bytes(config: RunConfig) -> int:
    """Estimate the memory of one run: its episode log, and its tables or its replay buffers and networks."""
    run, world = config.run, config.world
    byte_count = 32 * (run.budget.episodes or 0)
    if mdp := world.mdp:
        option_count = len(run.options.subgoals) or (run.options.count if run.options.is_discovered else 8)
        slot_count = min(run.options.nearest, option_count) * (run.options.source != "none")
        slot_bytes = 64 + 24 * getattr(run.agent, "end_states", 0)
        learned_option_count = run.agent.option_count if isinstance(run.agent, OptionCriticSettings) else 0
        learned_option_bytes = learned_option_count * (32 + 24 * mdp.action_count)
        byte_count += mdp.state_count * (120 * mdp.action_count + slot_count * slot_bytes + learned_option_bytes)
    elif hasattr(run.agent, "layers"):
        observation_size = world.spaces.vector_size
        replay_size = min(getattr(run.agent, "replay", 0), run.budget.steps or 10**12)
        transition_count = replay_size + getattr(run.pretraining, "steps", 0)
        layer_sizes = [observation_size, *run.agent.layers]
        weight_count = sum(fan_in * fan_out for fan_in, fan_out in pairwise(layer_sizes))
        byte_count += 3 * 4 * (2 * observation_size + 3) * transition_count + 32 * weight_count
    return int(byte_count)


def check_memory(config: RunConfig, key_path: str) -> None:
    """Raise an InputError that names `key_path` if one run would need more than `MAX_RUN_BYTES`."""
    if (byte_count := estimate_memory_bytes(config)) > MAX_RUN_BYTES:
        raise InputError(
            f"{key_path} would need about {byte_count / 1e9:,.0f} GB for one run. "
            f"The limit is {MAX_RUN_BYTES // 10**9} GB. Lower options.nearest, end_states, replay or layers."
        )
