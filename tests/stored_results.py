"""Helpers for the archived results directories of earlier releases."""

import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest


def extract_results(archive_path):
    """Extract `archive_path` into the directory `old`, and return the contents of its expected.json."""
    with zipfile.ZipFile(archive_path) as archive:
        archive.extractall("old")
    return json.loads(Path("old/expected.json").read_text())


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def assert_results_match(results, expected):
    """Assert that the scores, the step count and each agent's values and greedy actions are those in `expected`."""
    assert results.summary()["score"].to_list() == pytest.approx(expected["scores"])
    assert results.scan().select(pl.col("length").sum()).collect().item() == expected["steps"]
    observations = [
        np.float32(observation) if isinstance(observation, list) else observation
        for observation in expected["observations"]
    ]
    for label, expected_agent in expected["agents"].items():
        agent = results.agent(label)
        for observation, values, action in zip(
            observations, expected_agent["values"], expected_agent["greedy"], strict=True
        ):
            values = [-np.inf if value is None else value for value in values]
            assert agent.values(observation).tolist() == pytest.approx(values, rel=1e-4, abs=1e-5), label
            assert agent.greedy(observation)[0] == action, label
