"""Construction of Q-learning, Dyna, Dyno and Dyna+options from their settings."""

from collections.abc import Mapping

from dynaplan.core.arrays import Arrays
from dynaplan.core.errors import InputError
from dynaplan.settings.run import RunSettings
from dynaplan.tabular.adapter.calls import EntryPoints
from dynaplan.tabular.adapter.tables import make_model_for_world
from dynaplan.tabular.dyna import state, updates
from dynaplan.tabular.dyna.agent import TabularDynaAgent
from dynaplan.tabular.dyna.allocation import make_dyna_state
from dynaplan.tabular.dyna.custom_search.entry_points import make_custom_search
from dynaplan.tabular.dyna.options.models import JOINT, SEPARATE, THESIS
from dynaplan.tabular.dyna.options.updater import OptionUpdater
from dynaplan.tabular.dyna.settings import TabularDynaSettings
from dynaplan.tabular.dyna.tables import DynaTables
from dynaplan.tabular.options.sources import OptionSource
from dynaplan.worlds.world import World

RELATIVE_KAPPA = 0.005
"""κ for `kappa = "auto"`, as a fraction of the mean |reward|. The bonus equals that mean at τ = 40,000 steps."""
_SEARCH_CONTROLS = {"uniform": state.UNIFORM, "prioritized": state.PRIORITIZED, "trajectory": state.TRAJECTORY}
_BONUSES = {"none": state.NO_BONUS, "uniform": state.BONUS_EVERYWHERE, "goals": state.BONUS_ON_GOALS}
_OPTION_LEARNING_RULES = {"none": state.NO_OPTION_LEARNING, "smdp": state.SMDP, "intra-option": state.INTRA_OPTION}
_EXPLORATIONS = {
    "actions": state.EXPLORE_ACTIONS,
    "repeated-actions": state.EXPLORE_REPEATED_ACTIONS,
    "options": state.EXPLORE_OPTIONS,
}
_OPTION_MODEL_FORMS = {"joint": JOINT, "separate": SEPARATE, "thesis": THESIS}


def make_dyna_agent(
    world: World, run: RunSettings, seed: int, models: Mapping[str, Arrays], batched: bool = False
) -> TabularDynaAgent:
    """Return an untrained agent. `models` and `batched` belong to the factory interface, and are unused."""
    settings = run.agent
    assert isinstance(settings, TabularDynaSettings)
    params = _make_hyperparameters(settings, world.gamma)
    model = make_model_for_world(world, may_average=settings.plan_with != "nothing" and settings.model == "counts")
    dyna_state = make_dyna_state(params, model, seed, _OPTION_MODEL_FORMS[settings.option_model], settings.end_states)
    if params.search_control == state.CUSTOM_SEARCH:
        if run.budget.frozen and world.has_goals:
            raise InputError(
                f"search_control = {settings.search_control!r} follows real steps, so it cannot plan for the goals of "
                "a run with frozen = true. Use a built-in search control."
            )
        tables, entry_points = make_custom_search(dyna_state, settings.search_control, seed)
    else:
        tables, entry_points = DynaTables(dyna_state), EntryPoints(updates.handle_request, updates.run_segment)

    source = OptionSource(world, run)
    sweeps_through_options = params.search_control == state.PRIORITIZED and params.plans_with_options
    option_updater = OptionUpdater(tables, source, seed, source.learns_online, sweeps_through_options)
    if run.options.source != "none" and not source.needs_experience:
        option_updater.install_options(source.get_given_options(dyna_state.model, dyna_state.values))
    return TabularDynaAgent(tables, entry_points, option_updater)


def _make_hyperparameters(settings: TabularDynaSettings, gamma: float) -> state.TabularDynaHyperparameters:
    # Convert each number to float, since an int would make Numba compile a second specialization.
    return state.TabularDynaHyperparameters(
        gamma=float(gamma),
        step_size=1.0 if settings.step_size == "auto" else float(settings.step_size),
        adapts_step_size=settings.step_size == "auto" and settings.plan_with == "nothing",
        epsilon=float(settings.epsilon),
        initial_value=float(settings.initial_value),
        planning_steps=0 if settings.plan_with == "nothing" else settings.planning_steps,
        plans_with_actions=settings.plans_with_actions,
        plans_with_options=settings.plans_with_options,
        search_control=state.CUSTOM_SEARCH if settings.user_functions else _SEARCH_CONTROLS[settings.search_control],
        bonus=_BONUSES[settings.bonus],
        kappa=RELATIVE_KAPPA if settings.kappa == "auto" else float(settings.kappa),
        kappa_is_relative=settings.kappa == "auto",
        untried_actions_stay=settings.untried_actions == "stay",
        option_learning=_OPTION_LEARNING_RULES[settings.option_learning],
        runs_options_to_termination=settings.execution == "to-termination",
        learns_in_random_phase=settings.learn_in_random_phase,
        interrupts_options=settings.execution == "interrupting",
        exploration=_EXPLORATIONS[settings.exploration],
        option_probability=float(settings.option_probability),
    )
