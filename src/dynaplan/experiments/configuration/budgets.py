"""Resolution of an experiment's budget and score."""

from dynaplan.core.errors import InputError
from dynaplan.experiments.configuration.datasets import get_dataset_source
from dynaplan.settings.base import validate_settings
from dynaplan.settings.experiment import BudgetSettings, Experiment, ScoreName
from dynaplan.worlds.world import World

DEFAULT_EVALUATION_COUNT = 60
"""Used if the score requires evaluations. They are evenly spaced on a log scale, about 8% apart."""


def resolve_budget_and_score(experiment: Experiment, world: World) -> tuple[BudgetSettings, ScoreName]:
    """Return the budget and the score of `experiment`, with defaults from `world`."""
    budget_table = {
        name: getattr(experiment, name) for name in experiment.model_fields_set & set(BudgetSettings.model_fields)
    }
    if not (experiment.episodes or experiment.steps):
        defaults = {
            name: value for name, value in world.shipped_defaults.items() if name in BudgetSettings.model_fields
        }
        if not defaults:
            raise InputError("steps is missing. Set the length of a run, as in steps = 50_000 or episodes = 500.")
        if experiment.random_steps:
            defaults.pop("random_episodes", None)
        if get_dataset_source(experiment.pretraining) is not None:
            defaults = {name: value for name, value in defaults.items() if not name.startswith("random_")}
        budget_table = defaults | budget_table
    budget = validate_settings(BudgetSettings, budget_table)
    score: ScoreName = experiment.score or world.shipped_defaults.get("score", world.default_score)
    if score in ("steps-per-task", "success-rate") and not world.has_goals:
        raise InputError(
            f'score "{score}" needs a world with tasks, or an environment that announces goals. '
            "Add [world.tasks], or choose another score."
        )
    if score in ("greedy-return", "steps-to-optimum") and not budget.evaluations:
        budget = budget.model_copy(update={"evaluations": DEFAULT_EVALUATION_COUNT})
    if score == "steps-to-coverage" and world.mdp is None:
        advice = 'Use "states-visited".' if world.is_tabular else "Give world.state a function that discretizes them."
        raise InputError(
            f'score "steps-to-coverage" needs the set of reachable states, which is unknown for {world.name} '
            f"because {world.no_mdp_reason}. {advice}"
        )
    if score in ("steps-to-coverage", "states-visited"):
        budget = budget.model_copy(update={"coverage": True})
    return budget, score
