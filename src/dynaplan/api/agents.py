"""`make_agent`: built-in agents for a user's own training loop."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from dynaplan.core.agent import Agent
from dynaplan.core.errors import InputError
from dynaplan.experiments.configuration import datasets, run_configs
from dynaplan.experiments.execution.jobs import engines
from dynaplan.settings.experiment import BudgetSettings
from dynaplan.subgoals.option import Option
from dynaplan.user_code.modules import reload_changed_modules
from dynaplan.worlds.envs.wrapped import describe_environment
from dynaplan.worlds.world import World


def make_agent(
    kind: str,
    env: Any,
    options: str | Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    gamma: float | None = None,
    state: Any = None,
    position: Sequence[int] | None = None,
    actions: int | Sequence[Any] | None = None,
    action_repeat: int | None = None,
    pretraining: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Agent:
    """Return a new agent for a Gymnasium or gymnax environment, or for any valid `world.source`.

    `kind` is the agent's name, and `settings` are its settings. `options` is the name of an option source, a list of
    subgoals or `Option`s, or an `[options]` table. `gamma`, `state`, `position`, `actions` and `action_repeat` are
    settings of `[world]`, and `pretraining` is a `[pretraining]` table.

    A user's environment is reset once, to obtain an observation. One with goals or `Box` actions also takes trial
    steps. Pretraining is finished when this function returns.
    """
    world_table = {
        "gamma": gamma,
        "state": state,
        "position": position,
        "actions": actions,
        "action_repeat": action_repeat,
    }
    changes = {name: value for name, value in world_table.items() if value is not None}
    reload_changed_modules()
    world = describe_environment(env, changes)
    is_instance = isinstance(env, gymnasium.Env)
    if is_instance and world.is_tabular:
        # A tabular agent never steps `env` itself. Without the reference, it can be pickled even if `env` cannot.
        world.settings = world.settings.model_copy(update={"source": None})
    options_table = run_configs.apply_default_option_source(kind, _normalize_options(options), world)
    option_settings = run_configs.resolve_options(options_table, world, "options")
    pretraining_table = datasets.select_applicable_settings(pretraining or {}, world)
    pretraining_settings = run_configs.resolve_pretraining(pretraining_table, world, "pretraining")
    world = datasets.fit_world_to_dataset(world, pretraining_settings.dataset)
    run_settings, ignored_settings = run_configs.build_run_settings(
        BudgetSettings(), world, kind, settings, option_settings, pretraining_settings, str(kind)
    )
    for name, reason in ignored_settings.items():
        if name not in ("options", "pretraining"):  # accepted for every kind, so that one call serves all
            raise InputError(f"{name} would be ignored: {reason}. Remove it.")
    run_configs.check_run(run_settings, world, str(kind))
    for note in datasets.list_dataset_notes(run_settings, world):
        logging.getLogger(__name__).warning(note)
    run_config = run_configs.RunConfig("", run_settings, world, "", {})
    agent = engines.make_agent(
        run_config,
        seed,
        {
            model_name: engines.pretrain_model(run_config, model_name, seed)
            for model_name in run_settings.pretrained_models
        },
    )
    prepare_standalone_agent(agent, world)
    if is_instance:
        agent.observation_space = env.observation_space
    return agent


def prepare_standalone_agent(agent: Agent, world: World) -> None:
    """Configure `agent` to be stepped and queried with no driver."""
    agent.is_standalone = True
    # With `world.state`, the world's space describes that function's results, and not the observations.
    agent.observation_space = world.spaces.observations if world.settings.state is None else None


def _normalize_options(options: Any) -> Mapping[str, Any]:
    if options is None or isinstance(options, Mapping):
        return options or {}
    if isinstance(options, str) or callable(options) or any(isinstance(item, Option) for item in options):
        return {"source": options}
    return {"subgoals": list(options)}
