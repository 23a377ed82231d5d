"""Runs the examples and the code blocks of the docs unmodified."""

import json
import re
import runpy
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from helpers import REPOSITORY_ROOT, assert_same_rows, invoke_cli, run_experiment, run_to_completion

from dynaplan.experiments.configuration.experiment_plan import make_plan
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.settings.experiment import parse_experiment, read_experiment
from dynaplan.tabular.adapter.driver import CompiledDriver

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"
PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
TUTORIAL = REPOSITORY_ROOT / "docs/tutorial.md"


def extract_code_blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_custom_agents_are_swept_and_summarized_with_builtin_agents():
    summary = run_experiment(
        EXAMPLES_DIRECTORY / "own-agents.toml", seeds=2, set={"tuning_seeds": 1, "evaluations": 2}
    ).summary()
    assert summary["step_size"].null_count() == 1
    assert summary["score"].min() > -200  # a random policy scores about −450
    assert all(len(path.read_text().splitlines()) < 60 for path in EXAMPLES_DIRECTORY.glob("*_agent.py"))


def test_numba_agent_uses_compiled_driver_and_matches_python_driver():
    run_config = list(make_plan(read_experiment(EXAMPLES_DIRECTORY / "own-agents.toml")).run_configs.values())[-1]
    compiled_run = run_to_completion(Run(run_config, 0, {}))
    assert isinstance(compiled_run.driver, CompiledDriver)
    assert_same_rows(compiled_run, run_to_completion(Run(run_config, 0, {}, compiled=False)))


def test_custom_agent_receives_options_discovered_after_random_phase():
    experiment = read_experiment(EXAMPLES_DIRECTORY / "own-agents.toml").copy_with_changes(
        {"options.source": "eigen", "steps": 900, "random_steps": 800}
    )
    run = Run(list(make_plan(experiment).run_configs.values())[1], 0, {})
    assert not run.agent.wrapped_agent.options
    assert len(run_to_completion(run).agent.wrapped_agent.options) == 8


def test_door_key_example_learns_with_state_function():
    results = run_experiment(EXAMPLES_DIRECTORY / "door-key.toml", seeds=1)
    assert results.episodes.filter(cut_short=False).group_by("agent").tail(10)["return"].mean() > 0.5  # random: 0.03


def test_notebook_runs_and_planning_shortens_episodes():
    namespace = {}
    for cell in json.loads((EXAMPLES_DIRECTORY / "dyna-by-hand.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    plt.close("all")
    assert namespace["policy_state_counts"][0] == 1
    assert namespace["policy_state_counts"][50] > 14  # more states than the shortest path's 14
    assert namespace["mean_lengths"][50][3] < 25 < namespace["mean_lengths"][0][3]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and extract_code_blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_python_blocks_in_docs_run(page):
    runnable_blocks = [block for block in extract_code_blocks(page, "python") if not block.startswith("# Needs")]
    assert runnable_blocks
    namespace = {}
    for block in runnable_blocks:
        exec(block, namespace)
    plt.close("all")


def test_tutorial_commands_match_their_output_and_write_figure():
    office_layout = Path(shutil.copy(EXAMPLES_DIRECTORY / "office.txt", ".")).read_text()
    assert office_layout == extract_code_blocks(TUTORIAL, "text")[0] and office_layout in PAGES[0].read_text()
    Path("new-goals.toml").write_text(extract_code_blocks(TUTORIAL, "toml")[0])
    assert invoke_cli("solve", "office.txt").stdout in TUTORIAL.read_text()
    stdout = invoke_cli("run", "new-goals.toml", "--seeds", 5, "--workers", 1, "--no-report").stdout
    assert stdout.count(" Yes ") == 5
    exec(extract_code_blocks(TUTORIAL, "python")[0], {})
    plt.close("all")
    assert Path("new-goals.pdf").read_bytes().startswith(b"%PDF")


def test_links_in_docs_resolve():
    def extract_anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for page in [*PAGES, REPOSITORY_ROOT / "CHANGELOG.md", REPOSITORY_ROOT / "benchmarks/README.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in extract_anchors(target)), (page.name, path, anchor)


def test_experiment_files_in_docs_are_valid():
    blocks = [block for page in PAGES for block in extract_code_blocks(page, "toml")]
    complete_blocks = [
        block for block in blocks if "[world]" in block and "[agents." in block and not block.startswith("# Needs")
    ]
    assert complete_blocks
    for block in complete_blocks:
        assert make_plan(parse_experiment(block, "docs", EXAMPLES_DIRECTORY)).run_configs


def test_settings_page_matches_generated_page():
    script_globals = runpy.run_path(str(REPOSITORY_ROOT / "docs/write_settings.py"))
    assert script_globals["render_page"]() == (REPOSITORY_ROOT / "docs/settings.md").read_text()
