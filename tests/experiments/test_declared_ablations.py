"""Agents that declare options of their own: their added ablations, their pairs and their verdicts."""

import pytest
from helpers import CORRIDOR, RIGHT, run_experiment

import dynaplan
from dynaplan.experiments.configuration.experiment_plan import make_plan


class RandomAgent:
    def __init__(self, action_space, rng, bias=0.0):
        self.action_count, self.rng, self.bias = action_space.n, rng, bias

    def act(self, observation):
        return RIGHT if self.rng.random() < self.bias else self.rng.integers(self.action_count)

    def learn(self, step):
        pass


class MacroAgent(RandomAgent):
    """Its one option moves right for `length` steps."""

    ablation = {"length": 0}  # noqa: RUF012

    def __init__(self, action_space, rng, length=3, bias=0.0):
        super().__init__(action_space, rng, bias)
        self.length, self.option_uses, self.option_starts = length, 0, 0

    def act(self, observation):
        if not self.length:
            return super().act(observation)
        self.option_starts += self.option_uses % self.length == 0
        self.option_uses += 1
        return RIGHT


def declare_ablation(ablation):
    return type("DeclaringAgent", (MacroAgent,), {"ablation": ablation})


def make_experiment(agents):
    return dynaplan.Experiment(seeds=5, steps=300, world=CORRIDOR, agents=agents)


def list_ablations(agents):
    """Return the names of each variant's ablations, or None for a variant without options of its own."""
    manifest = make_plan(make_experiment(agents)).manifest
    return {
        variant.name: manifest.get_settings(variant.candidates[0]).get("own_options", {}).get("ablations")
        for variant in manifest.variants
    }


@pytest.mark.parametrize("agent_class", [MacroAgent, declare_ablation(RandomAgent)])
def test_user_agent_gets_its_ablation_and_a_verdict(agent_class):
    run_experiment(make_experiment({"mine": {"kind": agent_class, "length": 3, "bias": 0.1}, "q-learning": {}}))
    answer = dynaplan.load("out").answer()
    assert "above mine-without-options" in answer
    assert "options help here" in answer
    assert "last 3.0 steps" in answer


def test_other_differences_from_the_ablation_withhold_the_verdict():
    agents = {"mine": {"kind": MacroAgent, "bias": 0.2}, "flat": {"kind": MacroAgent, "length": 0, "bias": 0.1}}
    answer = run_experiment(make_experiment(agents)).answer()
    assert "more than options differs" in answer
    assert "bias (0.2 against 0.1)" in answer


def test_option_critic_is_paired_with_its_one_option_variant():
    agents = {"option-critic": {"vary": {"option_count": [1, 2]}, "deliberation_cost": 0.5}, "q-learning": {}}
    answer = run_experiment(make_experiment(agents)).answer().splitlines()[0]
    assert "option-critic (option_count 1)" in answer
    assert "differ" not in answer.replace("no clear difference", "")


def test_added_ablation_keeps_the_sweep_without_the_settings_of_options():
    table = {"with_ablation": True, "option_count": 8, "sweep": {"step_size": [0.1, 0.5], "deliberation_cost": [0, 1]}}
    plan = make_plan(make_experiment({"option-critic": table}))
    assert plan.experiment.agents["option-critic-without-options"] == {
        "kind": "option-critic",
        "option_count": 1,
        "sweep": {"step_size": [0.1, 0.5]},
    }
    assert make_plan(plan.experiment).manifest == plan.manifest


def test_ablation_is_added_only_if_it_is_requested_and_missing():
    assert list_ablations({"option-critic": {}}) == {"option-critic": []}
    assert list_ablations({"mine": {"kind": MacroAgent, "with_ablation": False}}) == {"mine": []}
    assert list_ablations({"mine": {"kind": MacroAgent, "vary": {"length": [0, 2]}}}) == {
        "mine (length 0)": None,
        "mine (length 2)": ["mine (length 0)"],
    }
    assert list_ablations({"mine": {"kind": declare_ablation("q-learning")}, "q-learning": {}}) == {
        "mine": ["q-learning"],
        "q-learning": None,
    }


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"kind": declare_ablation({"lenght": 0})}, "'lenght', which is not a setting"),
        ({"kind": declare_ablation(3)}, "must be a dictionary of settings"),
        ({"kind": declare_ablation("q-lerning")}, "'q-lerning', which is not a kind"),
        ({"kind": "dyna", "with_ablation": True}, "needs an agent that declares an ablation"),
        ({"kind": MacroAgent, "with_ablation": "yes"}, "must be true or false; got 'yes'"),
    ],
)
def test_invalid_declaration_is_reported(table, message):
    with pytest.raises(dynaplan.InputError, match=message):
        make_plan(make_experiment({"mine": table}))
