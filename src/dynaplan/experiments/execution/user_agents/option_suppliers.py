"""Suppliers of an experiment's options, as `Option` objects, for user-defined agents."""

import math
from typing import Any, Protocol

import numpy as np

from dynaplan.core.arrays import Array
from dynaplan.core.transition import Transition
from dynaplan.settings.run import RunSettings
from dynaplan.subgoals.option import Option
from dynaplan.tabular.dyna.settings import TabularDynaSettings
from dynaplan.worlds.external.observations import make_hashable
from dynaplan.worlds.world import World


class OptionSupplier(Protocol):
    @property
    def needs_experience(self) -> bool: ...

    @property
    def next_refit(self) -> float: ...

    def get_options(self) -> list[Option]: ...

    def observe_transition(self, transition: Transition) -> None: ...

    def record_mask(self, observation: Any, mask: Array) -> None:
        """Record the action `mask` of the `observation` in which the agent is about to act."""

    def announce(self, goal: Any, reward: float | None = None) -> None:
        """Register the `goal` of a task, so that it is not learned as part of the dynamics."""

    def refit_options(self) -> None: ...


def make_option_supplier(world: World, run: RunSettings, seed: int, models: Any) -> OptionSupplier:
    if world.is_tabular:
        return _TabularOptionSupplier(world, run, seed)
    from dynaplan.neural.models.option_supplier import NeuralOptionSupplier

    return NeuralOptionSupplier(world, run, models["options"])


class _TabularOptionSupplier:
    """A Dyna agent that only observes transitions, so that options are built as for the built-in agents."""

    def __init__(self, world: World, run: RunSettings, seed: int) -> None:
        from dynaplan.tabular.dyna.factory import make_dyna_agent

        observer_settings = TabularDynaSettings(plan_with="actions", planning_steps=0)
        self.agent = make_dyna_agent(world, run._replace(agent=observer_settings), seed, {})
        self.observe_transition, self.refit_options = self.agent.learn, self.agent.refit_options
        self.announce = self.agent.announce

    @property
    def needs_experience(self) -> bool:
        return self.agent.option_updater.source.needs_experience or math.isfinite(self.next_refit)

    @property
    def next_refit(self) -> float:
        return self.agent.next_refit

    def record_mask(self, observation: Any, mask: Array) -> None:
        """Do nothing: a tabular agent reads masks from transitions."""

    def get_options(self) -> list[Option]:
        option_set = self.agent.option_updater.option_set
        user_options = list(option_set.user_options)
        return [
            self._make_option(option_index, name)
            for option_index, name in enumerate(option_set.names[: len(option_set.names) - len(user_options)])
        ] + user_options

    def _make_option(self, option_index: int, name: str) -> Option:
        slots, agent = self.agent.option_updater.option_set.slots, self.agent
        states, columns = np.nonzero(slots["option"] == option_index)
        entries = slots[states, columns][["can_start", "action", "stop"]].tolist()
        entry_by_observation = dict(
            zip((agent.state_indexer.observations[state] for state in states.tolist()), entries, strict=True)
        )
        default_entry = (False, 0, 1.0)
        return Option(
            lambda state: entry_by_observation.get(make_hashable(state), default_entry)[0],
            lambda state: agent.actions[entry_by_observation.get(make_hashable(state), default_entry)[1]],
            lambda state: entry_by_observation.get(make_hashable(state), default_entry)[2],
            name,
        )
