"""Agents that have options of their own, and their ablations.

A user's agent class, or the settings class of a built-in kind, declares such options with the class attribute
`ablation`. It holds the settings that remove the options, and may name another `kind`.
"""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.core.signatures import get_signature
from dynaplan.experiments.configuration.agent_kinds import NEURAL_KINDS, TABULAR_KINDS
from dynaplan.experiments.configuration.run_configs import INJECTED_AGENT_PARAMETERS, RunConfig
from dynaplan.experiments.configuration.search_spaces import read_search_space
from dynaplan.experiments.storage.manifest import Manifest
from dynaplan.settings.base import normalize_key
from dynaplan.settings.experiment import Experiment
from dynaplan.user_code.fingerprints import compute_fingerprint
from dynaplan.user_code.modules import set_import_directories
from dynaplan.user_code.references import resolve_reference

ABLATION_SUFFIX = "-without-options"
"""It is appended to an agent's label to name the ablation that `add_ablations` adds."""
_NON_SETTING_KEYS = ("world", "pretraining", "group")
"""The keys of an agent's table that its ablation always inherits."""


class AgentClass(NamedTuple):
    """A built-in kind or a user's class, described in the same terms."""

    identity: Any
    """The name of the built-in kind, or the user's class."""
    defaults: dict[str, Any]
    """The default of each setting."""
    declaration: Any
    """The value of the attribute `ablation`, or None."""
    accepts_any_setting: bool = False


class Ablation(NamedTuple):
    kind: Any
    """The `kind` that the declaration names, or None if it is the agent's own."""
    agent_class: AgentClass
    settings: dict[str, Any]

    def is_match(self, agent_class: AgentClass, values: Mapping[str, list[Any]]) -> bool:
        """Return whether an `agent_class` is this ablation for some of `values`, which are listed by setting name."""
        return agent_class.identity == self.agent_class.identity and all(
            value in values.get(name, [agent_class.defaults.get(name)]) for name, value in self.settings.items()
        )


def describe_agent_class(kind: Any, key_path: str) -> AgentClass:
    """Return the description of `kind`. An invalid `kind` has no settings here, and is reported by `resolve_agent`."""
    if isinstance(kind, str) and ":" not in kind:
        name = normalize_key(kind).replace("_", "-")
        classes = [kinds[name].settings_class for kinds in (TABULAR_KINDS, NEURAL_KINDS) if name in kinds]
        defaults = {field: info.default for schema in classes for field, info in schema.model_fields.items()}
        return AgentClass(name, defaults, getattr(classes[0], "ablation", None) if classes else None)
    user_class = resolve_reference(kind, f"{key_path}.kind")
    is_agent = inspect.isclass(user_class) and hasattr(user_class, "act")
    parameters = get_signature(user_class).parameters.values() if is_agent else []
    return AgentClass(
        user_class,
        {item.name: item.default for item in parameters if item.name not in INJECTED_AGENT_PARAMETERS},
        getattr(user_class, "ablation", None),
        any(item.kind is item.VAR_KEYWORD for item in parameters),
    )


def read_ablation(agent_class: AgentClass, key_path: str) -> Ablation | None:
    """Return the ablation that `agent_class` declares, or None. `key_path` names the agent in error messages."""
    declaration = agent_class.declaration
    if not declaration:
        return None
    attribute = f"{key_path}: {getattr(agent_class.identity, '__name__', agent_class.identity)}.ablation"
    if isinstance(declaration, str) or inspect.isclass(declaration):
        declaration = {"kind": declaration}
    if not isinstance(declaration, Mapping):
        raise InputError(
            f'{attribute} must be a dictionary of settings, as in {{"option_count": 1}}, or a kind of agent; '
            f"got {declaration!r:.80}."
        )
    settings = dict(declaration)
    kind = settings.pop("kind", None)
    ablated_class = agent_class if kind is None else describe_agent_class(kind, attribute)
    if isinstance(ablated_class.identity, str) and not ablated_class.defaults:
        suggestion = format_suggestion(ablated_class.identity, TABULAR_KINDS | NEURAL_KINDS)
        raise InputError(f"{attribute} names '{kind}', which is not a kind of agent, nor module:Class. {suggestion}")
    if ablated_class.identity == agent_class.identity and not settings:
        raise InputError(f"{attribute} names the agent itself. Give the settings that remove its options.")
    for name in settings:
        if name not in ablated_class.defaults and not ablated_class.accepts_any_setting:
            suggestion = format_suggestion(str(name), ablated_class.defaults)
            raise InputError(f"{attribute} has '{name}', which is not a setting of that agent. {suggestion}")
    return Ablation(kind, ablated_class, settings)


def add_ablations(experiment: Experiment) -> Experiment:
    """Return `experiment` with the missing ablation of each agent whose `with_ablation` is true.

    By default it is true for a user's class that declares an ablation, and false for a built-in kind.
    """
    set_import_directories(experiment.directory)
    tables = experiment.agents
    classes = {
        label: describe_agent_class(_get_value(table, "kind", label), f"agents.{label}")
        for label, table in tables.items()
    }
    agents = {}
    for label, table in tables.items():
        key_path = f"agents.{label}"
        ablation = read_ablation(classes[label], key_path)
        is_default = ablation is not None and not isinstance(classes[label].identity, str)
        is_requested = _get_value(table, "with_ablation", is_default)
        if not isinstance(is_requested, bool):
            raise InputError(f"{key_path}.with_ablation must be true or false; got {is_requested!r:.80}.")
        if is_requested and ablation is None:
            raise InputError(
                f"{key_path}.with_ablation needs an agent that declares an ablation, such as option-critic. "
                "List this agent's baseline as another agent, or see docs/own-agent.md."
            )
        agents[label] = table
        if (
            ablation
            and is_requested
            and not any(
                ablation.is_match(classes[other], _list_reported_values(other_table, f"agents.{other}"))
                and _get_value(other_table, "world") == _get_value(table, "world")
                for other, other_table in tables.items()
            )
        ):
            if label + ABLATION_SUFFIX in tables:
                raise InputError(
                    f"agents.{label}{ABLATION_SUFFIX} is not the ablation of {label}. Give it another label."
                )
            agents[label + ABLATION_SUFFIX] = _make_ablation_table(label, table, ablation)
    return experiment.model_copy(update={"agents": agents})


def record_ablations(manifest: Manifest, run_configs: Mapping[str, RunConfig]) -> None:
    """Add the table `own_options` to each candidate that has options of its own. It names the candidate's ablations."""
    classes = {
        variant.name: describe_agent_class(run_configs[variant.candidates[0].key].run.kind, f"agents.{variant.label}")
        for variant in manifest.variants
    }

    def is_ablation(ablation: Ablation, variant_name: str, key: str) -> bool:
        return ablation.is_match(classes[variant_name], {name: [value] for name, value in run_configs[key].run.agent})

    for variant in manifest.variants:
        if (ablation := read_ablation(classes[variant.name], f"agents.{variant.label}")) is None:
            continue
        baselines = [
            other
            for other in manifest.variants
            if all(is_ablation(ablation, other.name, candidate.key) for candidate in other.candidates)
        ]
        ignored_settings = {
            name for other in baselines for name in run_configs[other.candidates[0].key].run.agent.get_ignored_fields()
        }
        table = {
            "ablations": [other.name for other in baselines],
            "ablated_settings": sorted({*ablation.settings, *ignored_settings}),
        }
        manifest.tables[digest := compute_fingerprint(table)] = table
        for candidate in variant.candidates:
            if not is_ablation(ablation, variant.name, candidate.key):
                candidate.tables["own_options"] = digest


def _get_value(table: Mapping[str, Any], name: str, default: Any = None) -> Any:
    return next((value for key, value in table.items() if normalize_key(key) == name), default)


def _list_reported_values(table: Mapping[str, Any], key_path: str) -> dict[str, list[Any]]:
    """Return the values at which each setting in an agent's `table` is reported. A swept setting has none."""
    sweep, vary = read_search_space(table, key_path)
    values: dict[str, list[Any]] = {key: [value] for key, value in table.items()} | vary | {key: [] for key in sweep}
    return values | {normalize_key(key): value for key, value in values.items()}


def _make_ablation_table(label: str, table: Mapping[str, Any], ablation: Ablation) -> dict[str, Any]:
    """Return the agent `table` with the settings of `ablation`, and without those that the ablation does not use."""
    agent_class, unused_names = ablation.agent_class, set(ablation.settings)
    for kinds in (TABULAR_KINDS, NEURAL_KINDS):
        if agent_kind := kinds.get(agent_class.identity):
            settings = agent_kind.settings_class.model_construct(**agent_kind.preset | ablation.settings)
            unused_names.update(settings.get_ignored_fields())

    def is_inherited(key: str) -> bool:
        names = {key.partition(".")[0], normalize_key(key).partition(".")[0]}
        is_accepted = ablation.kind is None or agent_class.accepts_any_setting or names & set(agent_class.defaults)
        return bool(names & set(_NON_SETTING_KEYS) or (is_accepted and not names & unused_names))

    inherited: dict[str, Any] = {}
    for key, value in table.items():
        if normalize_key(key) in ("sweep", "vary") and isinstance(value, Mapping):
            inherited[key] = {name: values for name, values in value.items() if is_inherited(name)}
        elif normalize_key(key) not in ("kind", "with_ablation") and is_inherited(key):
            inherited[key] = value
    return inherited | ablation.settings | {"kind": ablation.kind or _get_value(table, "kind", label)}
