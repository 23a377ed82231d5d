"""Matching agents with options to baselines without them, and detecting confounding settings."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dynaplan.analysis.result_reader import ResultReader, TunedVariant
from dynaplan.experiments.configuration.experiment_plan import format_setting_value
from dynaplan.experiments.storage.manifest import Candidate, Variant
from dynaplan.settings.options import DISCOVERY_METHODS

_OPTION_SETTINGS = {"plan_with", "option_model", "end_states", "option_learning", "execution", "option_probability"}
_KINDS_WITHOUT_OPTION_SOURCE = ("her", "option-critic")
"""On a board, their stored `options.source` only guides the random steps of pretraining."""
_BACKUP_BUDGET_SETTINGS = {"planning_steps", "updates", "model_updates", "option_updates"}
"""These may differ if the backups per step are equal. For example, Dyna+options makes two per planning step."""


class ScoredAgent(NamedTuple):
    """An agent with at least one finished run, and the settings of its scored runs."""

    tuned_variant: TunedVariant
    settings: Mapping[str, Any]
    score: float
    """Mean score, negated if the metric is minimized."""

    @property
    def variant(self) -> Variant:
        return self.tuned_variant.variant

    @property
    def candidate(self) -> Candidate:
        assert self.tuned_variant.candidate
        return self.tuned_variant.candidate

    @property
    def name(self) -> str:
        return self.variant.name

    @property
    def has_options(self) -> bool:
        return uses_options(self.settings)

    @property
    def algorithm(self) -> str:
        """The agent kind, or "dyna" for every preset of Dyna, such as Q-learning and Dyno."""
        return "dyna" if "plan_with" in self.settings["agent"] else str(self.settings["kind"])

    @property
    def uses_planning(self) -> bool:
        return bool(self.settings["agent"].get("plan_with") != "nothing")

    @property
    def backup_budget(self) -> int | None:
        """Configured backups per step; for a neural agent, gradient updates per step."""
        settings = self.settings["agent"]
        plans_with_actions = settings.get("plan_with") in ("actions", "both")
        plans_with_options = settings.get("plan_with") in ("options", "both")
        if self.algorithm != "dyna":
            return settings.get("planning_steps")  # type: ignore[no-any-return]
        if "updates" in settings:
            return int(
                settings["updates"]
                + plans_with_actions * settings["model_updates"]
                + plans_with_options * settings["option_updates"]
            )
        return int(settings["planning_steps"] * (plans_with_actions + plans_with_options))


class AgentPair(NamedTuple):
    """An `agent` with options and a `baseline` without options."""

    agent: ScoredAgent
    baseline: ScoredAgent

    @property
    def is_declared(self) -> bool:
        """Whether `baseline` is the ablation that the class of `agent` declares."""
        return self.baseline.name in self.agent.settings.get("own_options", {}).get("ablations", ())

    @property
    def confounders(self) -> list[str]:
        """The settings that differ, as text, excluding options, the backup budget and settings that both swept."""
        agent, baseline = self.agent, self.baseline
        if agent.algorithm != baseline.algorithm and not self.is_declared:
            return ["their algorithms"]
        if agent.uses_planning != baseline.uses_planning and not self.is_declared:
            return ["whether they plan at all"]
        jointly_swept = set(agent.variant.swept_settings) & set(baseline.variant.swept_settings)
        ignored_settings = jointly_swept | (
            _OPTION_SETTINGS | _BACKUP_BUDGET_SETTINGS if agent.algorithm == "dyna" else set()
        )
        settings, baseline_settings = _get_compared_settings(agent), _get_compared_settings(baseline)
        if agent.settings["agent"].get("exploration") == "options":  # random and repeated actions are both controls
            ignored_settings.add("exploration")
        if self.is_declared:
            ignored_settings.update(agent.settings["own_options"]["ablated_settings"])
            if (
                agent.algorithm != baseline.algorithm
            ):  # a setting that only one has is a part of the declared difference
                ignored_settings |= settings.keys() ^ baseline_settings.keys()
        if all(_has_neural_primitive_model(member) for member in self):  # `options.online` also trains that model
            settings["options.online"], baseline_settings["options.online"] = (
                bool(member.settings["options"]["online"]) for member in self
            )
        return [
            f"{name} ({_format_value(settings.get(name))} against {_format_value(baseline_settings.get(name))})"
            for name in settings | baseline_settings
            if name not in ignored_settings and settings.get(name) != baseline_settings.get(name)
        ]

    @property
    def is_controlled(self) -> bool:
        """Whether the two agents differ only in their use of options."""
        return not self.confounders and (self.is_declared or self.agent.backup_budget == self.baseline.backup_budget)


def uses_options(settings: Mapping[str, Any]) -> bool:
    agent_settings = settings["agent"]
    is_primitive_only = settings["kind"] in _KINDS_WITHOUT_OPTION_SOURCE or (
        agent_settings.get("plan_with") in ("nothing", "actions")
        and agent_settings.get("option_learning", "none") == "none"
        and agent_settings.get("exploration") != "options"
    )
    return "own_options" in settings or (settings["options"]["source"] != "none" and not is_primitive_only)


def has_given_options(settings: Mapping[str, Any]) -> bool:
    """Return whether the option policies are computed from the true dynamics, without environment steps."""
    options = settings["options"]
    if settings["kind"] == "goal-space" or "own_options" in settings or _is_neural(settings):
        return False
    is_layout_source = options["source"] in ("goals", "subgoals", "marks", "rooms") and settings["world"]["layout"]
    return bool(
        options["dynamics"] == "given" or (is_layout_source and not options["online"] and not options["dynamics"])
    )


def has_discovered_options(settings: Mapping[str, Any]) -> bool:
    """Return whether the agent both discovers its subgoals and learns their policies from its own steps."""
    return settings["options"]["source"] in DISCOVERY_METHODS and not has_given_options(settings)


def list_scored_agents(reader: ResultReader) -> list[ScoredAgent]:
    metric, agents = reader.manifest.metric, []
    for tuned_variant in reader.tuned_variants:
        if tuned_variant.candidate and len(runs := reader.get_finished_runs(tuned_variant.candidate)):
            score = metric.sign * float(runs[metric.column].to_numpy().mean())
            agents.append(ScoredAgent(tuned_variant, reader.manifest.get_settings(tuned_variant.candidate), score))
    return agents


def match_baselines(agents: list[ScoredAgent]) -> Iterator[AgentPair]:
    """Yield each agent with options, paired with the most similar agent without options. Scores are not used."""
    for agent in (other for other in agents if other.has_options):
        pairs = [
            AgentPair(agent, baseline)
            for baseline in agents
            if not baseline.has_options and _has_same_world(agent, baseline)
        ]
        if pairs:
            yield min(pairs, key=_compute_dissimilarity)


def pair_with_best_agent(baseline: ScoredAgent, agents: list[ScoredAgent]) -> AgentPair | None:
    """Pair `baseline` with the highest-scoring agent with options among those with the closest varied settings."""
    pairs = [AgentPair(agent, baseline) for agent in agents if agent.has_options and _has_same_world(agent, baseline)]
    return max(pairs, key=lambda pair: (-_count_varied_differences(pair), pair.agent.score), default=None)


def _format_value(value: Any) -> str:
    return "unset" if value is None else format_setting_value(value)


def _get_compared_settings(agent: ScoredAgent) -> dict[str, Any]:
    """Return the agent's settings and its pretraining data. Other pretraining settings apply to only one agent."""
    pretraining = agent.settings["pretraining"] or {}
    data = {"pretraining.steps": pretraining.get("steps", 0), "pretraining.dataset": pretraining.get("dataset")}
    return agent.settings["agent"] | data  # type: ignore[no-any-return]


def _is_neural(settings: Mapping[str, Any]) -> bool:
    """Return whether an agent with options is neural. A tabular one has `pretraining` only for a dataset."""
    pretraining = settings["pretraining"]
    return bool(pretraining) and not (pretraining.get("dataset") and "layers" not in settings["agent"])


def _has_neural_primitive_model(agent: ScoredAgent) -> bool:
    settings = agent.settings["agent"]
    return settings.get("model") == "learned" and settings.get("plan_with") in ("actions", "both")


def _has_same_world(first: ScoredAgent, second: ScoredAgent) -> bool:
    return first.candidate.world == second.candidate.world


def _count_varied_differences(pair: AgentPair) -> int:
    values, baseline_values = pair.agent.variant.varied, pair.baseline.variant.varied
    return sum(
        values[name] != baseline_values[name]
        for name in values.keys() & baseline_values.keys()
        if not name.startswith("options.")
    )


def _compute_dissimilarity(pair: AgentPair) -> tuple[int, ...]:
    agent, baseline = pair
    return (
        not pair.is_declared,
        agent.algorithm != baseline.algorithm,
        agent.uses_planning != baseline.uses_planning,
        _count_varied_differences(pair),
        len(pair.confounders),
        baseline.settings["agent"].get("exploration") == "repeated-actions",
        agent.backup_budget != baseline.backup_budget,
        agent.variant.group != baseline.variant.group,
    )
