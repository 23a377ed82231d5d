"""Creating a Dyna agent's options, and refitting them as it gains experience."""

import math

import numpy as np

from dynaplan.core.arrays import make_record, make_record_dtype
from dynaplan.tabular.adapter.compiled_agent import FIRST_REFIT_STEP, REFIT_GROWTH_FACTOR
from dynaplan.tabular.dyna.options.models import JOINT
from dynaplan.tabular.dyna.options.replacement import replace_options
from dynaplan.tabular.dyna.state import EXPLORE_OPTIONS, has_option_values
from dynaplan.tabular.dyna.tables import DynaTables
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.tabular.options.slots import tabulate_user_options
from dynaplan.tabular.options.sources import OptionSet, OptionSource

REFIT_PROGRESS_DTYPE = make_record_dtype(
    next_refit="f8",  # the value of `learned_steps` at which to refit
    revision="i8",  # revision of the primitive model at the last refit
    fitting_backups="i8",
    refits="i8",  # number of refits that built new options
)
MIN_REDISCOVERY_INTERVAL, REDISCOVERY_INTERVAL_FRACTION = 100, 0.05
"""Options for exploration go stale as soon as they are used, so they are discovered again after this many steps, or
after this fraction of the steps so far if that is more. The number of refits is thus logarithmic in the steps."""


class OptionUpdater:
    """Builds options with `source`, and installs them in `tables`.

    If `learns_online`, they are rebuilt while the agent acts, and not only after the random phase. If
    `sweeps_through_options`, their models are indexed by end state for prioritized sweeping.
    """

    def __init__(
        self, tables: DynaTables, source: OptionSource, seed: int, learns_online: bool, sweeps_through_options: bool
    ) -> None:
        self.tables, self.source, self.seed = tables, source, seed
        self.learns_online, self.sweeps_through_options = learns_online, sweeps_through_options
        self.option_set = OptionSet([], tables.dyna_state.options.slots)
        self.explores_with_options = tables.dyna_state.hyperparameters.exploration == EXPLORE_OPTIONS
        self.rediscovers_often = learns_online and source.uses_discovery and self.explores_with_options
        first_refit = self._compute_next_refit(0) if learns_online and not source.has_random_phase else math.inf
        self.progress = make_record(REFIT_PROGRESS_DTYPE, next_refit=first_refit, revision=NONE)
        self._tabulated_state_count = len(source.state_indexer.observations)

    @property
    def learned_steps(self) -> int:
        return int(self.tables.dyna_state.state_counts["visit_count"].sum())

    def refit_options(self) -> None:
        """Rebuild the options that depend on experience if the primitive model has changed, and set `next_refit`."""
        progress, dyna_state = self.progress, self.tables.dyna_state
        status = dyna_state.model.status
        if self.learns_online:
            progress["next_refit"] = self._compute_next_refit(self.learned_steps)

        depends_on_counts = status["averages_outcomes"] or self.explores_with_options or self.source.adds_options
        has_model_changed = progress["revision"] != status["revision"] or depends_on_counts
        if has_model_changed and (self.learns_online or self.source.needs_experience):
            progress["refits"] += 1
            self.install_options(self.learn_options([self.seed, progress["refits"]]))
        elif has_model_changed and dyna_state.options.form == JOINT and dyna_state.hyperparameters.plans_with_options:
            self.install_options(self.option_set)  # same options; refit their models to the random phase
        progress["revision"] = status["revision"]

    def _compute_next_refit(self, step_count: int) -> int:
        if self.rediscovers_often:
            return step_count + max(MIN_REDISCOVERY_INTERVAL, math.ceil(REDISCOVERY_INTERVAL_FRACTION * step_count))
        return max(FIRST_REFIT_STEP, math.ceil(REFIT_GROWTH_FACTOR * step_count))

    def learn_options(self, seed: list[int]) -> OptionSet:
        """Return options built from the agent's experience. `seed` must differ for each refit."""
        from_model = self.learns_online and self.source.settings.dynamics != "given"
        model, values = self.tables.dyna_state.model, self.tables.dyna_state.values
        params = self.tables.dyna_state.hyperparameters
        is_model_free = not (params.plans_with_actions or params.plans_with_options)
        if (is_model_free or self.explores_with_options or self.source.adds_options) and not model.status[
            "may_average"
        ]:
            # The last outcome of a stochastic action may be a rare one, so policies are fitted to the counts.
            model = model._replace(status=model.status.copy())
            model.status["averages_outcomes"] = True
        if self.source.adds_options:
            return self.source.add_eigenoption(
                self.option_set, model, values, f"eigenoption of step {self.learned_steps}"
            )
        return self.source.build_options(model, values, seed, from_model=from_model)

    def install_options(self, option_set: OptionSet) -> None:
        """Replace the agent's options with `option_set`, and fit their models. Learned values are matched by name."""
        index_by_name = {name: index for index, name in enumerate(self.option_set.names)}
        old_indices = [index_by_name.get(name, NONE) for name in option_set.names] if self.learns_online else []
        slots = option_set.slots
        if option_set.user_options and self.source.state_indexer.fixed_range is None:
            # `replace_options` drops unused columns, which new states may need. The last row belongs to no state.
            slots = slots.copy()
            slots[-1, -len(option_set.user_options) :]["option"] = len(option_set.names) - 1
        self.tables.dyna_state, backup_count = replace_options(
            self.tables.dyna_state, slots, self.sweeps_through_options, old_indices
        )
        self.option_set = option_set._replace(backup_count=0)
        self.progress["fitting_backups"] += backup_count + option_set.backup_count
        self._tabulated_state_count = len(self.source.state_indexer.observations)

    def add_new_states(self) -> None:
        """Resize the tables for the newly indexed states, and evaluate the user's `Option` objects at them."""
        state_count = len(self.source.state_indexer.observations)
        if self.tables.reserve_states(state_count):
            self.option_set = self.option_set._replace(slots=self.tables.dyna_state.options.slots)
        if self.option_set.user_options:
            for state in range(self._tabulated_state_count, state_count):
                self._add_user_options(state)
        self._tabulated_state_count = state_count

    def _add_user_options(self, state: int) -> None:
        dyna_state, user_options = self.tables.dyna_state, self.option_set.user_options
        observation = self.source.state_indexer.observations[state]
        first_option_index = len(self.option_set.names) - len(user_options)
        (row,) = tabulate_user_options(user_options, [observation], self.source.actions, first_option_index)
        row["value"] = dyna_state.hyperparameters.initial_value
        columns = slice(-len(user_options), None)
        dyna_state.options.slots[state, columns] = self.option_set.slots[state, columns] = row
        if has_option_values(dyna_state.hyperparameters):
            dyna_state.values[state, columns] = np.where(row["can_start"], row["value"], -math.inf)
