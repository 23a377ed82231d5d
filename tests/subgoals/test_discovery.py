import numpy as np
import pytest
from helpers import train_agent

from dynaplan.settings.options import OptionSettings
from dynaplan.subgoals.discovery import discover_subgoals
from dynaplan.subgoals.experience import build_experience


def discover_in_graph(edges, source, count):
    sources, targets = np.array(edges).T
    experience = build_experience(range(max(map(max, edges)) + 1), sources, targets, np.ones(len(edges)))
    return discover_subgoals(OptionSettings(source=source, count=count), experience, np.random.default_rng(0))


def make_path_edges(node_count):
    return [(node, node + 1) for node in range(node_count - 1)]


@pytest.mark.parametrize("source", ["eigen", "covering"])
@pytest.mark.parametrize("node_count", [20, 500])
def test_spectral_discovery_on_path_graph_returns_endpoints(source, node_count):
    assert sorted(discover_in_graph(make_path_edges(node_count), source, 2)) == [0, node_count - 1]


def test_betweenness_on_two_cliques_returns_bridge_node():
    cliques = [(first + offset, second + offset) for offset in (0, 6) for first in range(5) for second in range(first)]
    assert discover_in_graph([*cliques, (4, 5), (5, 6)], "betweenness", 1) == [5]


@pytest.mark.parametrize("source", ["eigen", "betweenness", "covering", "louvain", "random"])
def test_discovery_on_disconnected_graph_splits_count_between_components(source):
    subgoals = discover_in_graph(
        [*make_path_edges(30), *((first + 30, second + 30) for first, second in make_path_edges(30))], source, 6
    )
    assert (len(set(subgoals)), sum(node < 30 for node in subgoals)) == (6, 3)


@pytest.mark.parametrize("source", ["eigen", "covering"])
@pytest.mark.parametrize("node_count", [11, 30, 201, 230])
def test_spectral_discovery_on_complete_graph_returns_distinct_subgoals(source, node_count):
    edges = [(first, second) for first in range(node_count) for second in range(first)]
    assert len(set(discover_in_graph(edges, source, 8))) == 8


def test_louvain_on_two_cliques_returns_bridge_node():
    cliques = [(first + offset, second + offset) for offset in (0, 9) for first in range(8) for second in range(first)]
    assert discover_in_graph([*cliques, (7, 8), (8, 9)], "louvain", 1) == [8]


@pytest.mark.parametrize("source", ["landmarks", "louvain"])
def test_dyno_with_landmarks_or_louvain_builds_options(source):
    run = train_agent("four-rooms", "dyno", options={"source": source}, steps=3100, random_steps=3000)
    assert 4 <= len(run.agent.option_names) <= 20


def test_user_discovery_method_receives_experience_and_count():
    def select_least_visited(experience, generator, count):
        assert isinstance(generator, np.random.Generator)
        assert experience.visits.sum() > 400
        return [experience.observations[node] for node in np.argsort(experience.visits)[:count]]

    run = train_agent(
        "four-rooms", "dyno", options={"source": select_least_visited, "count": 3}, steps=600, random_steps=500
    )
    assert len(run.agent.option_names) == 3


def test_marks_and_predicates_define_subgoals():
    def is_in_second_row(state):
        return state >= 4

    assert train_agent({"layout": "S.oG\n.1.#"}, "dyno", steps=5).agent.option_names == ["to (0, 2)", "to (1, 1)"]
    agent = train_agent(
        {"layout": "S..G\n...."}, "dyno", options={"subgoals": [is_in_second_row]}, steps=300, random_steps=299
    ).agent
    assert agent.option_model(1, 0).ends == {5: 0.99}
