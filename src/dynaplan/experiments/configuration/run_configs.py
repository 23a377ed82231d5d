"""Resolution of defaults and validation for the settings of one run."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.core.signatures import get_signature
from dynaplan.experiments.configuration import datasets
from dynaplan.experiments.configuration.agent_kinds import NEURAL_KINDS, TABULAR_KINDS
from dynaplan.experiments.execution.user_agents.settings import UserAgentSettings, UserOptionAgentSettings
from dynaplan.settings.agents import AgentSettings
from dynaplan.settings.base import normalize_key, validate_settings
from dynaplan.settings.experiment import BudgetSettings
from dynaplan.settings.options import OptionSettings
from dynaplan.settings.pretraining import PretrainingSettings
from dynaplan.settings.run import RunSettings, dump_settings
from dynaplan.user_code import references
from dynaplan.user_code.recording.inputs import Dependencies
from dynaplan.worlds.world import World

INJECTED_AGENT_PARAMETERS = ("observation_space", "action_space", "gamma", "options", "rng")
_MODEL_FREE_COUNTERPARTS = {"q-learning": "ddqn", "ddqn": "q-learning"}
_TABULAR_OPTION_FIELDS = {"nearest", "policy", "dynamics"}
_NEURAL_OPTION_FIELDS = {"radius", "reach", "learning_reach"}
_NO_OPTIONS = OptionSettings(source="none")


@dataclass(frozen=True)
class RunConfig:
    """The inputs of a run, other than its seed and its pretrained models."""

    key: str
    run: RunSettings
    world: World
    world_key: str
    model_keys: dict[str, str]
    dependencies: Dependencies | None = None
    """The dependencies recorded while the plan was built, or None if the run has no user code."""
    model_dependencies: Dependencies | None = None
    """Like `dependencies`, for the pretrained models, which do not use the agent's code."""

    def get_dependencies(self, is_model: bool) -> Dependencies | None:
        return self.model_dependencies if is_model else self.dependencies

    @property
    def has_user_agent(self) -> bool:
        return isinstance(self.run.agent, UserAgentSettings)

    @property
    def runs_user_code(self) -> bool:
        return self.has_user_agent or self.run.options.is_user_defined or not self.world.compiled_step


def build_run_settings(
    budget: BudgetSettings,
    world: World,
    kind: Any,
    agent_table: Mapping[str, Any],
    options: OptionSettings,
    pretraining: PretrainingSettings | None,
    key_path: str,
) -> tuple[RunSettings, dict[str, str]]:
    """Return the settings of a run, and by name the reason why each ignored setting or table has no effect.

    `options` and `pretraining` are dropped if the agent does not use them, so that they do not affect its key.
    `key_path` names `agent_table` in error messages.
    """
    kind = _normalize_kind(kind)
    agent, ignored = resolve_agent(kind, agent_table, world, key_path)
    is_pretrained = (agent.uses_pretraining or (budget.frozen and agent.reads_dataset)) and not world.is_tabular
    if pretraining and pretraining.dataset is not None:
        if not (is_pretrained or agent.reads_dataset):
            pretraining = PretrainingSettings(dataset=pretraining.dataset, steps=pretraining.steps)
    elif not is_pretrained:
        pretraining = None
        ignored["pretraining"] = "the agent uses no pretrained model"
    if not (agent.uses_options or is_pretrained):
        options = _NO_OPTIONS
        ignored["options"] = "the agent has no options"
    elif not (agent.uses_options or options.online or world.state_sampler is not None):
        options = _NO_OPTIONS  # only with a state sampler do the subgoals guide the random steps of pretraining
    return RunSettings(budget, world.settings, kind, agent, options, pretraining), ignored


def list_user_settings(run: RunSettings, world: World, includes_agent: bool = True) -> list[Any]:
    """Return the groups of settings of `run` that refer to user code."""
    groups: list[Any] = []
    if not world.is_determined_by_settings and world.compiled_step != "numba":
        groups.append(run.world)
    if run.options.is_user_defined or any(map(references.is_code_reference, run.options.subgoals)):
        groups.append(run.options)
    if includes_agent and (isinstance(run.agent, UserAgentSettings) or run.agent.user_functions):
        groups += [run.kind, run.agent]
    return dump_settings(groups)  # type: ignore[no-any-return]


def _normalize_kind(kind: Any) -> Any:
    return kind.strip().lower().replace("_", "-") if isinstance(kind, str) and ":" not in kind else kind


def _get_settings_class(kind: Any, world: World) -> type[AgentSettings]:
    """Return the settings class of `kind`, or `AgentSettings` for a user-defined or unknown kind."""
    agent_kind = (TABULAR_KINDS if world.is_tabular else NEURAL_KINDS).get(_normalize_kind(kind))
    return agent_kind.settings_class if agent_kind else AgentSettings


def apply_default_option_source(kind: Any, options: Mapping[str, Any], world: World) -> dict[str, Any]:
    """Return `options` with the default `source` of `kind`, unless `options` or `world` specifies subgoals."""
    source = _get_settings_class(kind, world).default_option_source if isinstance(kind, str) else None
    is_specified = world.has_predefined_subgoals or bool(
        {"source", "subgoals"} & {normalize_key(key) for key in options}
    )
    return dict(options) if is_specified or source is None else {**options, "source": source}


def restore_run_settings(tables: Mapping[str, Any], world: World) -> RunSettings:
    """Return the settings of a run from `tables`, as returned by `Manifest.get_settings`."""
    budget = validate_settings(BudgetSettings, tables["budget"])
    options = validate_settings(OptionSettings, tables["options"], "options")
    pretraining = tables["pretraining"] and validate_settings(PretrainingSettings, tables["pretraining"], "pretraining")
    removed_fields = _get_settings_class(tables["kind"], world).removed_fields
    agent = {name: value for name, value in tables["agent"].items() if name not in removed_fields}
    return build_run_settings(budget, world, tables["kind"], agent, options, pretraining, "agent")[0]


def find_python_references(stored_settings: Any) -> list[str]:
    """Return each "module:name" reference and each "<name>" placeholder for an object in `stored_settings`."""
    if isinstance(stored_settings, list | dict):
        items = stored_settings.values() if isinstance(stored_settings, dict) else stored_settings
        return [name for item in items for name in find_python_references(item)]
    is_reference = isinstance(stored_settings, str) and (":" in stored_settings or stored_settings.startswith("<"))
    return [stored_settings] if is_reference else []


def resolve_agent(
    kind: Any, table: Mapping[str, Any], world: World, key_path: str
) -> tuple[AgentSettings, dict[str, str]]:
    """Return the agent's settings, and by name the reason why each non-default value in `table` has no effect.

    Values in `table` override the defaults of `world`, which override the preset of `kind`. Ignored settings are reset
    to their class defaults, so that they do not affect the key.
    """
    if not isinstance(kind, str) or ":" in kind:
        _check_user_agent(factory := references.resolve_reference(kind, f"{key_path}.kind"), table, key_path)
        takes_options = references.filter_accepted_arguments(factory, options=None)
        return validate_settings(UserOptionAgentSettings if takes_options else UserAgentSettings, table, key_path), {}
    kinds = TABULAR_KINDS if world.is_tabular else NEURAL_KINDS
    if kind not in kinds:
        if kind in TABULAR_KINDS | NEURAL_KINDS:
            state_type = "discrete" if world.is_tabular else "vector"
            suggestion = format_suggestion(_MODEL_FREE_COUNTERPARTS.get(kind, ""), kinds)
            raise InputError(
                f"{key_path}.kind '{kind}' is not for {world.name}, which has {state_type} states. {suggestion}"
            )
        raise InputError(
            f"{key_path}.kind '{kind}' is not a kind of agent, nor module:Class. {format_suggestion(kind, kinds)}"
        )
    settings_class, defaults = kinds[kind].settings_class, dict(kinds[kind].preset)
    explicit_settings = validate_settings(settings_class, table, key_path)
    explicit_values = {name: getattr(explicit_settings, name) for name in explicit_settings.model_fields_set}
    for rule in world.shipped_defaults.get("agents", []):
        if all(
            (defaults | explicit_values | {"kind": kind}).get(name) in values for name, values in rule["when"].items()
        ):
            defaults |= {name: value for name, value in rule.items() if name != "when"}
    settings = validate_settings(settings_class, defaults | explicit_values, key_path)
    for name, reference in settings.user_functions.items():
        _check_user_function(reference, f"{key_path}.{name}")
    ignored = settings.get_ignored_fields()
    class_defaults = {name: settings_class.model_fields[name].default for name in ignored}
    ineffective_settings = {
        name: reason
        for name, reason in ignored.items()
        if name in explicit_values and explicit_values[name] not in (class_defaults[name], defaults.get(name), 0)
    }
    return settings.model_copy(update=class_defaults), ineffective_settings


def resolve_options(table: Mapping[str, Any], world: World, key_path: str) -> OptionSettings:
    """Validate the `[options]` `table`, with defaults from `world`. Unused settings are reset to their defaults."""
    normalized_table = {normalize_key(key): value for key, value in table.items()}
    defaults = {**world.shipped_defaults.get("options", {}), **world.option_defaults}
    if "subgoals" in normalized_table:
        defaults["source"] = "subgoals"
    options = validate_settings(OptionSettings, defaults | normalized_table, key_path)
    if options.online == "discovered":
        options = options.model_copy(update={"online": options.is_discovered})

    unused_reasons = (
        dict.fromkeys(_NEURAL_OPTION_FIELDS, "the world is tabular")
        if world.is_tabular
        else dict.fromkeys(_TABULAR_OPTION_FIELDS, "the world is not tabular")
    )
    for name, is_used in {
        "subgoals": options.source == "subgoals",
        "count": (options.is_discovered and options.source != "landmarks") or options.is_user_defined,
        "kwargs": options.is_user_defined,
    }.items():
        unused_reasons |= {} if is_used else {name: f"source is '{options.source}'"}
    # `source` is often varied, so an unused shared `count` or `subgoals` is ignored without an error.
    for name in sorted(unused_reasons.keys() & normalized_table.keys() - {"count", "subgoals"}):
        raise InputError(f"{key_path}.{name} would be ignored: {unused_reasons[name]}. Remove it.")
    options = options.model_copy(update={name: OptionSettings.model_fields[name].default for name in unused_reasons})
    for reference in [options.source, *options.subgoals]:
        if isinstance(reference, str) and ":" in reference:
            references.resolve_reference(reference, key_path)
    return options


def resolve_pretraining(table: Mapping[str, Any], world: World, key_path: str) -> PretrainingSettings:
    """Validate the `[pretraining]` `table`, with defaults from `world`, and load its dataset if it names one."""
    source = datasets.get_dataset_source(table)
    other_values = {normalize_key(key): value for key, value in table.items() if normalize_key(key) != "dataset"}
    if other_values and world.is_tabular and source is None:
        raise InputError(f"{key_path} would be ignored: the world is tabular. Use random_steps or random_episodes.")
    settings = validate_settings(PretrainingSettings, {**world.pretraining_defaults, **other_values}, key_path)
    if source is None:
        return settings
    for name in sorted(other_values.keys() - {"steps"}) if world.is_tabular else []:
        raise InputError(f"{key_path}.{name} would be ignored: the world is tabular. Remove it.")
    return datasets.apply_dataset(settings, datasets.load_world_dataset(source, world), "steps" in other_values)


def check_run(run: RunSettings, world: World, key_path: str) -> None:
    """Raise an InputError if `run` is certain to fail in `world`, or might not terminate."""
    budget, options = run.budget, run.options
    world.check_actions()
    if not world.episode_limit and (budget.episodes or budget.random_episodes):
        raise InputError("An episode in this world may never end. Count steps, or set world.episode_limit.")
    if budget.coverage and not world.is_tabular:
        raise InputError(
            f"coverage and its scores count states, but {world.name} has vector states. "
            "Give world.state a function that returns a hashable key."
        )
    if budget.coverage and not budget.steps:
        raise InputError(
            f"coverage and its scores need a budget of steps; got episodes = {budget.episodes}. Set steps."
        )
    if budget.evaluations:
        _check_evaluations(budget, world, run, key_path)
    datasets.check_dataset_rewards(run, world, key_path)
    if run.agent.needs_goals and world.goals is None:
        raise InputError(
            f"{key_path}.kind '{run.kind}' learns to reach announced goals, and {world.name} announces none. "
            "Use ddqn, or see docs/tasks.md."
        )
    if run.agent.needs_options and options.source == "none":
        raise InputError(f"{key_path} plans with options, but options.source is 'none'. Choose a source.")
    if options.source == "none" or run.agent.needs_goals:
        return
    if world.is_tabular:
        from dynaplan.subgoals.discrete import validate_option_settings

        validate_option_settings(world, options)
        return
    from dynaplan.subgoals.continuous import get_predefined_positions

    get_predefined_positions(world, options)
    if run.pretraining and not run.pretraining.steps and (options.is_discovered or not options.online):
        raise InputError("pretraining.steps is 0, which needs given subgoals and options.online = true.")


def _check_evaluations(budget: BudgetSettings, world: World, run: RunSettings, key_path: str) -> None:
    if world.settings.tasks:
        raise InputError(
            "evaluations, and the scores greedy-return and steps-to-optimum, need a fixed goal. With "
            'world.tasks, use score = "return" or "steps-per-task".'
        )
    if world.mdp is None or not budget.steps:
        raise InputError("evaluations needs a budget of steps, and a finite world whose dynamics are known. Remove it.")
    is_user_agent = isinstance(run.agent, UserAgentSettings)
    if is_user_agent and not hasattr(references.resolve_reference(run.kind, key_path), "values"):
        raise InputError(
            f"{key_path} needs a values(observation) method to be evaluated. Add one, or remove evaluations."
        )


def _check_user_agent(factory: Any, table: Mapping[str, Any], key_path: str) -> None:
    if not (inspect.isclass(factory) and hasattr(factory, "act") and hasattr(factory, "learn")):
        raise InputError(f"{key_path}.kind must be a class with act and learn; got {factory!r}. See docs/own-agent.md.")
    parameters = get_signature(factory).parameters
    setting_parameters = {
        name: parameter for name, parameter in parameters.items() if name not in INJECTED_AGENT_PARAMETERS
    }
    has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in setting_parameters.values())
    for name in table:
        if name in INJECTED_AGENT_PARAMETERS or (name not in setting_parameters and not has_var_keyword):
            raise InputError(
                f"{key_path}.{name} is not a setting of {factory.__name__}. "
                f"{format_suggestion(name, setting_parameters)}"
            )
    for name, parameter in setting_parameters.items():
        if (
            parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            and name not in table
        ):
            raise InputError(f"{key_path}.{name} is missing, and {factory.__name__} needs it. Add it.")


def _check_user_function(reference: Any, key_path: str) -> None:
    function = references.resolve_reference(reference, key_path)
    if not callable(function):
        raise InputError(f"{key_path}: '{reference}' is not a function. Name one as module:function.")
    try:
        get_signature(function).bind(None)
    except TypeError:
        raise InputError(f"{key_path} must take one argument. See docs/own-agent.md.") from None
