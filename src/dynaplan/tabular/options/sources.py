"""Building option slots from the `[options]` settings, with given dynamics or from an agent's model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray, RecordArray
from dynaplan.settings.run import RunSettings
from dynaplan.subgoals import discrete
from dynaplan.subgoals.discrete import Subgoal
from dynaplan.subgoals.option import Option
from dynaplan.tabular.models.primitive_model import TabularModel, estimate_dynamics
from dynaplan.tabular.options.eigenoptions import build_eigenoption, concatenate_policies
from dynaplan.tabular.options.slots import (
    GIVEN_DYNAMICS_TOLERANCE,
    LEARNED_DYNAMICS_TOLERANCE,
    SLOT_DTYPE,
    make_empty_slots,
    tabulate_user_options,
)
from dynaplan.tabular.options.subgoal_options import build_subgoal_slots, terminate_on_goals
from dynaplan.user_code.references import resolve_reference
from dynaplan.worlds.finite.grid import build_goal_free_dynamics
from dynaplan.worlds.state_indexer import StateIndexer
from dynaplan.worlds.world import World

if TYPE_CHECKING:
    from dynaplan.subgoals.experience import Experience


class OptionSet(NamedTuple):
    names: list[str]
    slots: RecordArray
    user_options: Sequence[Option] = ()
    """Options defined in Python. They occupy the last slots, and are evaluated at each new state."""
    backup_count: int = 0
    """Backups spent on learning the policies from experience."""


_given_options_cache: dict[tuple[World, str], OptionSet] = {}
"""Given options are identical in every run, so each worker caches the most recent set."""


class OptionSource:
    """Builds the options that `run.options` specifies for `world`."""

    def __init__(self, world: World, run: RunSettings) -> None:
        self.world, self.run_settings, self.settings = world, run, run.options
        self.state_indexer, self.actions = StateIndexer(world), world.spaces.actions
        self.has_random_phase = run.has_random_phase

        user_source = (
            resolve_reference(self.settings.source, "options.source") if self.settings.is_user_defined else None
        )
        self.uses_discovery = self.settings.is_discovered or callable(user_source)
        self.adds_options = self.settings.source == "covering-eigen"
        """Whether each refit adds one option to the earlier ones, with `add_eigenoption`."""
        self.user_entries: Sequence[Any] = [] if self.uses_discovery else user_source or []
        """The subgoals and `Option` objects that the user listed."""

        has_only_user_options = bool(self.user_entries) and all(
            isinstance(entry, Option) for entry in self.user_entries
        )
        has_subgoals = self.settings.source != "none" and not has_only_user_options
        default_dynamics = "learned" if self.uses_discovery or not world.has_trusted_dynamics else "given"
        self.learns_policies = has_subgoals and (self.settings.dynamics or default_dynamics) == "learned"

    @property
    def needs_experience(self) -> bool:
        return self.uses_discovery or self.learns_policies

    @property
    def learns_online(self) -> bool:
        """Whether options are refitted while acting: if `options.online`, if they are added one by one, or if no random
        phase gives them data."""
        return bool(self.settings.online) or self.adds_options or (self.needs_experience and not self.has_random_phase)

    def get_given_options(self, model: TabularModel, values: FloatArray) -> OptionSet:
        """Return the result of `build_options`, cached where possible. `needs_experience` must be False."""
        key = self.world, repr(self.settings)
        is_cacheable = not self.settings.is_user_defined and self.state_indexer.fixed_range is not None
        if key not in _given_options_cache or not is_cacheable:
            _given_options_cache.clear()
            _given_options_cache[key] = self.build_options(model, values, seed=[])
        return _given_options_cache[key]

    def build_options(
        self, model: TabularModel, values: FloatArray, seed: Sequence[int], from_model: bool = False
    ) -> OptionSet:
        """Return the option set, with empty models.

        Args:
            model: The agent's primitive model, for discovery and for learned policies.
            values: The agent's value table, of shape (states, choices). No policy takes an action whose value is −inf.
            seed: Seeds discovery.
            from_model: Whether to derive the policies from `model` even where the true dynamics are available.
        """
        from_model = from_model or self.learns_policies
        entries = self.run_discovery(model, np.random.default_rng(seed)) if self.uses_discovery else self.user_entries
        user_options = [entry for entry in entries if isinstance(entry, Option)]
        subgoals = self._collect_subgoals([entry for entry in entries if not isinstance(entry, Option)])

        slots, backup_count = make_empty_slots(len(values)), 0
        if subgoals:
            slots, backup_count = self._build_subgoal_slots(subgoals, model, values, from_model)
            if self.settings.source == "goals" and self.world.mdp and not self.run_settings.world.tasks:
                terminate_on_goals(slots, self.world.mdp.goal_states)
        if user_options:
            user_slots, observations = make_empty_slots(len(slots), len(user_options)), self.state_indexer.observations
            user_slots[: len(observations)] = tabulate_user_options(
                user_options, observations, self.actions, len(subgoals)
            )
            slots = np.concatenate([slots, user_slots], axis=1, dtype=SLOT_DTYPE)

        names = [subgoal.name for subgoal in subgoals]
        names += [option.name or f"option {index}" for index, option in enumerate(user_options)]
        return OptionSet(names, slots, user_options, backup_count if from_model else 0)

    def add_eigenoption(self, option_set: OptionSet, model: TabularModel, values: FloatArray, name: str) -> OptionSet:
        """Return the latest `options.count` of `option_set` and a new covering eigenoption, with empty models.

        Option i is in slot i of every state. `model` and `values` are as in `build_options`.
        """
        from dynaplan.subgoals.successor_representation import compute_discount, compute_novelty

        states, experience = self._build_experience(model)
        novelty = compute_novelty(experience.counts, model.pairs["count"][states].sum(axis=1))
        dynamics = estimate_dynamics(model).remove_masked_actions(values[:, : len(self.actions)] != -np.inf)
        new_slots, backup_count = build_eigenoption(dynamics, states, novelty, compute_discount(len(states)))
        new_count = int(new_slots["can_start"].any())
        old_count = len(option_set.names)
        retained_count = min(old_count, self.settings.count - new_count)
        slots = np.zeros((len(values), retained_count + new_count), new_slots.dtype)
        concatenate_policies(option_set.slots, old_count - retained_count, retained_count, new_slots, slots)
        return OptionSet(option_set.names[old_count - retained_count :] + [name] * new_count, slots, (), backup_count)

    def format_state(self, state: int) -> str:
        """Return the display name of `state`: its (row, column) on a grid, and otherwise its observation."""
        grid_shape = self.world.grid_shape
        return str(divmod(state, grid_shape[1]) if grid_shape else self.state_indexer.observations[state])

    def _collect_subgoals(self, entries: Sequence[Any]) -> list[Subgoal]:
        subgoals = discrete.parse_subgoals(entries, self.world, self.state_indexer)
        return subgoals + discrete.get_predefined_subgoals(self.world, self.settings, self.state_indexer)

    def _build_subgoal_slots(
        self, subgoals: list[Subgoal], model: TabularModel, values: FloatArray, from_model: bool
    ) -> tuple[RecordArray, int]:
        settings, mdp = self.settings, self.world.mdp
        rooms = discrete.label_rooms(mdp) if mdp and settings.source == "rooms" else None
        if from_model or mdp is None:
            dynamics = estimate_dynamics(model)
        elif rooms is None:
            dynamics = mdp.build_dynamics()
        else:
            dynamics = build_goal_free_dynamics(mdp, self.run_settings.world)
        return build_subgoal_slots(
            subgoals,
            dynamics.remove_masked_actions(values[:, : dynamics.action_count] != -np.inf),
            rooms,
            settings.nearest,
            self.world.gamma,
            is_reward_respecting=settings.policy == "reward-respecting",
            tolerance=LEARNED_DYNAMICS_TOLERANCE if from_model else GIVEN_DYNAMICS_TOLERANCE,
        )

    def run_discovery(self, model: TabularModel, generator: np.random.Generator) -> list[Any]:
        """Return the subgoals and options that the discovery method finds in the transition graph of `model`."""
        # Discovery loads SciPy's solvers, which most runs never need.
        from dynaplan.subgoals.discovery import discover_subgoals

        return discover_subgoals(self.settings, self._build_experience(model)[1], generator)

    def _build_experience(self, model: TabularModel) -> tuple[IntArray, "Experience"]:
        """Return the state of each node, and the graph of the non-terminal transitions in `model`."""
        from dynaplan.subgoals.experience import build_experience

        outcomes = model.outcomes[: model.status["outcome_count"]]
        outcomes = outcomes[outcomes["discount"] > 0]  # no option can start in a terminal state
        states, nodes = np.unique([outcomes["state"], outcomes["next_state"]], return_inverse=True)
        source_nodes, target_nodes = nodes.reshape(2, -1)
        observations = [self.state_indexer.observations[state] for state in states]
        return states, build_experience(observations, source_nodes, target_nodes, outcomes["count"])
