"""Factories for the agent, driver and pretraining of a `RunConfig`. Each engine is imported on first use."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Box

from dynaplan.core.agent import Agent
from dynaplan.core.arrays import Arrays
from dynaplan.experiments.configuration.run_configs import RunConfig
from dynaplan.user_code.references import resolve_reference
from dynaplan.worlds.datasets.replaying import replay_dataset
from dynaplan.worlds.rollouts.python_driver import Driver, PythonDriver
from dynaplan.worlds.world import Environment, World


def make_agent(config: RunConfig, seed: int, models: Mapping[str, Arrays], batched: bool = False) -> Agent:
    """Return an agent that takes and returns the observations and actions of `config.world`."""
    factory, world = pkgutil.resolve_name(config.run.agent.factory), make_agent_world(config)
    try:
        agent: Agent = factory(world, config.run, seed, models, batched)
    except AttributeError as error:
        if not (config.has_user_agent and error.name in ("n", "start") and isinstance(error.obj, Box)):
            raise
        world = make_agent_world(config, needs_discrete_actions=True)
        agent = factory(world, config.run, seed, models, batched)
    replay_dataset(agent, world, config.run, config.world)
    return world.adapt_agent(agent)


def make_agent_world(config: RunConfig, needs_discrete_actions: bool = False) -> World:
    """Return the world for which the agent of `config` and its pretrained models are built.

    A user's agent keeps the environment's observations if it can receive the goal otherwise. It keeps `Box` actions
    unless it takes options or `needs_discrete_actions`.
    """
    world, run = config.world, config.run
    if not config.has_user_agent:
        return world.make_agent_world(has_goal_input=not run.agent.can_plan_for_goals(world.is_tabular))
    has_announce = hasattr(resolve_reference(run.kind, "kind"), "announce")
    receives_goal = has_announce or world.settings.goal_convention == "desired-goal"
    keeps_actions = not (needs_discrete_actions or run.agent.uses_options)
    if world.settings.tasks:
        return world
    return world.disable_translation(receives_goal, keeps_actions).make_agent_world(has_goal_input=True)


def make_driver(config: RunConfig, agent: Agent, seed: int, compiled: bool = True) -> Driver:
    """Return a compiled driver if `compiled` is set and the world and `agent` use the same compiler.

    Otherwise, return a `PythonDriver`.
    """
    world = config.world
    compiler = world.compiled_step if compiled and not config.run.budget.frozen else None
    segment_runner = getattr(agent, "compiled_segment_runner", None) if compiler == "numba" else None
    if (
        segment_runner
        and world.mdp
        and (not world.has_masked_actions or agent.set_action_masks(world.mdp.compute_action_mask()))
    ):
        from dynaplan.tabular.adapter.driver import CompiledDriver, CompiledTaskDriver

        planning_steps, random_steps = getattr(config.run.agent, "planning_steps", 0), config.run.budget.random_steps
        if world.task_space:
            return CompiledTaskDriver(
                world.task_space, segment_runner, seed, planning_steps, agent.announce, random_steps
            )
        return CompiledDriver(world.mdp, segment_runner, seed, planning_steps)
    if compiler == "jax" and not config.has_user_agent:
        from dynaplan.neural.driver import JaxDriver
        from dynaplan.neural.task_driver import JaxTaskDriver

        if world.vector_tasks:
            return JaxTaskDriver(world, agent, seed, config.run.budget.random_steps)
        return JaxDriver(make_agent_world(config), getattr(agent, "inner", agent), seed)  # type: ignore[arg-type]
    actions, goal_encoder = world.get_environment_actions(), world.make_goal_encoder() if world.goals else None
    return PythonDriver(make_environment(config), agent, seed, actions, world.action_repeat, goal_encoder)


def make_environment(config: RunConfig, render_mode: str | None = None) -> Environment:
    budget = config.run.budget
    return config.world.make_environment(budget.random_episodes, budget.random_steps, render_mode)


def make_pretraining(config: RunConfig, model_name: str, seed: int, batched: bool = False) -> Any:
    pretraining_class = pkgutil.resolve_name(config.run.pretrained_models[model_name])
    return pretraining_class(make_agent_world(config), config.run, seed, batched)


def pretrain_model(config: RunConfig, model_name: str, seed: int) -> Arrays:
    """Pretrain the model `model_name` to completion in this process, and return its arrays."""
    pretraining = make_pretraining(config, model_name, seed)
    while not pretraining.finished:
        pretraining.advance()
    return pretraining.save()  # type: ignore[no-any-return]
