"""Restoration of a trained agent from a results directory."""

import logging
import math
import pkgutil
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import polars as pl

from dynaplan.analysis.result_reader import ResultReader, TunedVariant
from dynaplan.api.agents import prepare_standalone_agent
from dynaplan.core import saving
from dynaplan.core.agent import Agent
from dynaplan.core.errors import InputError
from dynaplan.core.seeding import GlobalGenerators
from dynaplan.experiments.configuration import run_configs
from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan
from dynaplan.experiments.configuration.run_configs import RunConfig
from dynaplan.experiments.execution.dataset_samples import restore_dataset
from dynaplan.experiments.execution.jobs import engines
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.experiments.storage.manifest import Candidate
from dynaplan.experiments.storage.migrations.fixed_policies.base import FixedPolicy
from dynaplan.settings.run import dump_settings
from dynaplan.settings.world import WorldSettings
from dynaplan.user_code.modules import set_import_directories
from dynaplan.worlds.loading import load_world
lazy from dynaplan.reports.animation import render_episode_gif


class TrainedAgent(NamedTuple):
    agent: Agent
    run_config: RunConfig
    seed: int
    schedule_time: tuple[int, int]


def load_agent(
    reader: ResultReader,
    tuned_variant: TunedVariant,
    seed: int | None,
    plan: ExperimentPlan | None,
    allow_imports: bool,
) -> TrainedAgent:
    """Return the agent of `tuned_variant` and `seed`: restored if it is stored, and otherwise retrained.

    `plan` is the plan that produced the results in this process, or None if they were loaded from a directory.
    """
    trained = _restore_or_retrain(reader, tuned_variant, seed, plan, allow_imports)
    prepare_standalone_agent(trained.agent, trained.run_config.world)
    return trained


def _restore_or_retrain(
    reader: ResultReader,
    tuned_variant: TunedVariant,
    seed: int | None,
    plan: ExperimentPlan | None,
    allow_imports: bool,
) -> TrainedAgent:
    candidate = tuned_variant.candidate
    if candidate is None:
        raise InputError(f"{tuned_variant.variant.name} is still being tuned. Run the experiment to its end first.")
    seed = reader.manifest.first_seed if seed is None else seed
    set_import_directories(plan.experiment.directory if plan else Path.cwd())
    stored_arrays = reader.read_arrays("agents", candidate.key, seed)
    agent_state = saving.select_prefix("agent/", stored_arrays)
    is_stored = bool(agent_state) and "schedule_time" in stored_arrays
    run_config = (
        plan.run_configs[candidate.key] if plan else _restore_run_config(reader, candidate, allow_imports, is_stored)
    )
    if not is_stored and candidate.revision != run_config.run.revision:
        raise InputError(
            f"{tuned_variant.variant.name} was trained by an earlier design of '{tuned_variant.variant.kind}', and its "
            f"agent of seed {seed} was not stored. Run the experiment again to train the current design."
        )
    if candidate.revision == 1 and (policy_class := run_config.run.agent.fixed_policy_class):
        policy = pkgutil.resolve_name(policy_class)(run_config.world, run_config.run, agent_state)
        policy.name = tuned_variant.variant.name
        return TrainedAgent(policy, run_config, seed, tuple(stored_arrays["schedule_time"].tolist()))
    model_seed = run_config.run.get_pretraining_seed(seed)
    models = {
        model_name: reader.read_arrays("models", key, model_seed)
        or engines.pretrain_model(run_config, model_name, model_seed)
        for model_name, key in run_config.model_keys.items()
    }
    with closing(Run(run_config, seed, models)) as run:
        if is_stored:
            run.agent.restore(agent_state)
            return TrainedAgent(run.agent, run_config, seed, tuple(stored_arrays["schedule_time"].tolist()))
        while not run.finished:
            run.advance()
        _warn_if_run_differs(run, reader.get_finished_runs(candidate), tuned_variant.variant.name)
        return TrainedAgent(run.agent, run_config, seed, run.get_schedule_time())


def _warn_if_run_differs(run: Run, stored_runs: pl.DataFrame, name: str) -> None:
    stored_reward_rates = stored_runs.filter(seed=run.seed)["reward_per_step"]
    if len(stored_reward_rates) and not math.isclose(stored_reward_rates[0], run.make_row()["reward_per_step"]):
        logging.getLogger(__name__).warning(
            "%s was trained again with seed %d, and is not the agent whose run is stored. Its code, its data or a "
            "library has changed since, or its seed does not determine its world.",
            name,
            run.seed,
        )


def record_gif(trained: TrainedAgent) -> bytes:
    """Return one episode of `trained` as a GIF, at the schedule time at which its training ended."""
    with (
        GlobalGenerators(trained.seed),
        closing(engines.make_environment(trained.run_config, "rgb_array")) as environment,
    ):
        reset_result = environment.reset(seed=trained.seed)
        episode_count, step_count = trained.schedule_time
        getattr(environment, "set_schedule_time", lambda *time: None)(max(0, episode_count - 1), step_count)
        if trained.run_config.world.settings.tasks:
            reset_result = environment.reset()  # starts an episode of the agent's last task
        if (goal := reset_result[1].get("announced_goal")) is not None and not isinstance(trained.agent, FixedPolicy):
            trained.agent.announce(goal)
        return render_episode_gif(environment, trained.agent, reset_result)


def _restore_run_config(reader: ResultReader, candidate: Candidate, allow_imports: bool, is_stored: bool) -> RunConfig:
    tables = reader.manifest.get_settings(candidate)
    world_table = tables["world"]
    needs_environment = world_table["layout"] is None and world_table["source"] != "<FiniteMDP>"
    referencing_settings = [
        tables["kind"],
        tables["agent"],
        tables["options"],
        world_table if needs_environment else None,
    ]
    _check_imports_allowed(
        run_configs.find_python_references(referencing_settings), reader.store.directory, allow_imports
    )

    if needs_environment:
        defaults = dump_settings(WorldSettings())
        explicit_values = {name: value for name, value in world_table.items() if value != defaults.get(name)}
        world = load_world({"goal_convention": "none"} | explicit_values)  # a detected convention is stored
    elif (stored_world := reader.load_world(candidate)) is not None:
        world = stored_world
    else:
        raise InputError(
            f"{reader.store.get_array_path('worlds', candidate.world)} is missing. Run the experiment again."
        )
    run = run_configs.restore_run_settings(tables, world)
    if run.pretraining and (digest := run.dataset):
        record = reader.manifest.tables[digest]
        dataset = restore_dataset(reader.store, candidate, digest, record, world, is_required=not is_stored)
        run = run._replace(pretraining=run.pretraining.model_copy(update={"dataset": dataset}))
    return RunConfig(candidate.key, run, world, candidate.world, candidate.models)


def _check_imports_allowed(references: list[str], directory: Path, allow_imports: bool) -> None:
    for name in references:
        if name.startswith("<"):
            raise InputError(
                f"This agent depends on the Python object {name}. "
                "Use the results that dynaplan.run returns for the same experiment."
            )
        if not allow_imports:
            raise InputError(
                f"Restoring this agent would import '{name}'. If you trust {directory}, pass "
                "allow_imports=True to load, or --allow-imports to watch, from the directory that contains the module."
            )
