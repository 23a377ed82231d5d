"""The registry of agent kinds. Each kind is a settings class with preset values."""

from typing import Any, NamedTuple

from dynaplan.neural.dyna.settings import NeuralDynaSettings
from dynaplan.neural.goal_space.settings import NeuralGoalSpaceSettings
from dynaplan.neural.her.settings import HindsightSettings
from dynaplan.neural.option_critic.settings import NeuralOptionCriticSettings
from dynaplan.settings.agents import AgentSettings
from dynaplan.tabular.dyna.settings import TabularDynaSettings
from dynaplan.tabular.goal_space.settings import TabularGoalSpaceSettings
from dynaplan.tabular.option_critic.settings import TabularOptionCriticSettings


class AgentKind(NamedTuple):
    settings_class: type[AgentSettings]
    preset: dict[str, Any]
    summary: str


TABULAR_KINDS = {
    "q-learning": AgentKind(TabularDynaSettings, {"step_size": "auto"}, "no model and no options"),
    "dyna": AgentKind(TabularDynaSettings, {"plan_with": "actions", "kappa": "auto"}, "plans with actions"),
    "dyno": AgentKind(TabularDynaSettings, {"plan_with": "options", "kappa": "auto"}, "plans with options"),
    "dyna-options": AgentKind(TabularDynaSettings, {"plan_with": "both", "kappa": "auto"}, "plans with both"),
    "dyna-q-plus": AgentKind(
        TabularDynaSettings,
        {"plan_with": "actions", "bonus": "uniform", "kappa": "auto", "untried_actions": "stay"},
        "Dyna with a bonus for what it has not tried lately",
    ),
    "smdp-q-learning": AgentKind(
        TabularDynaSettings,
        {"step_size": "auto", "option_learning": "smdp", "execution": "to-termination"},
        "learns an option's value when it ends",
    ),
    "intra-option-q-learning": AgentKind(
        TabularDynaSettings,
        {"step_size": "auto", "option_learning": "intra-option"},
        "learns the value of every option that agrees with a step",
    ),
    "goal-space": AgentKind(
        TabularGoalSpaceSettings, {}, "explores on a budget, and plans for new goals over landmarks"
    ),
    "option-critic": AgentKind(TabularOptionCriticSettings, {}, "learns its options' policies and terminations"),
}

NEURAL_KINDS = {
    "ddqn": AgentKind(NeuralDynaSettings, {}, "double deep Q-learning"),
    "dyna": AgentKind(NeuralDynaSettings, {"plan_with": "actions"}, "plans with actions"),
    "dyno": AgentKind(NeuralDynaSettings, {"plan_with": "options"}, "plans with options"),
    "dyna-options": AgentKind(NeuralDynaSettings, {"plan_with": "both"}, "plans with both"),
    "goal-space": AgentKind(
        NeuralGoalSpaceSettings, {}, "plans over hundreds of landmarks, with double Q-learning underneath"
    ),
    "her": AgentKind(HindsightSettings, {}, "double deep Q-learning with hindsight relabelling of goals"),
    "option-critic": AgentKind(NeuralOptionCriticSettings, {}, "learns its options' policies and terminations"),
}
