"""dynaplan never replaces or deletes a file that it did not write."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from helpers import REPOSITORY_ROOT, invoke_cli, run_experiment

import dynaplan
from dynaplan.experiments.storage.output_directory import OutputDirectory

CORRIDOR_EXPERIMENT = {"seeds": 2, "steps": 200, "world": {"layout": "S..G"}, "agents": {"dyna": {}}}


@pytest.fixture(autouse=True)
def _stub_figure_rendering(monkeypatch):
    monkeypatch.setattr(
        "dynaplan.reports.rendering.render_figure", lambda context, name: {"png": b"output"} if name == "curves" else {}
    )


def create_user_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("user data")
    return names


def are_user_files_intact(names):
    return all(Path(name).read_bytes() == b"user data" for name in names)


def test_output_is_replaced_until_the_user_edits_it():
    assert OutputDirectory(Path("out")).write_file("a/page.html", b"1") == Path("out/a/page.html")
    assert OutputDirectory(Path("out")).write_file("a/page.html", b"2").read_bytes() == b"2"
    edited_paths = create_user_files("out/a/page.html")
    for data in (b"3", b"4"):
        assert OutputDirectory(Path("out")).write_file("a/page.html", data) == Path("out/a/page-2.html")
    OutputDirectory(Path("out")).remove_outdated("a/*")
    assert are_user_files_intact(edited_paths)
    assert not Path("out/a/page-2.html").exists()


def test_existing_links_directories_and_files_get_numbered_alternatives():
    user_paths = create_user_files("target", "out/figures", "out/page.html/inner")
    Path("out/link.html").symlink_to("../target")
    outputs = OutputDirectory(Path("out"))
    paths = [outputs.write_file(name, b"output") for name in ("figures/a.png", "page.html", "link.html")]
    assert paths == [Path("out/figures-2/a.png"), Path("out/page-2.html"), Path("out/link-2.html")]
    assert are_user_files_intact([*user_paths, "out/link.html"])


def test_run_in_a_user_directory_preserves_files_and_logs_the_report_path(caplog):
    user_paths = create_user_files(
        *("report.html", "figures/curves.png", "figures/greedy.png", "tables/summary.csv", "watch-1.gif", ".lock"),
        *("runs/notes.parquet", "runs/._x.parquet", "runs/.notes.partial", "models/user.safetensors"),
    )
    unrelated_parquet = Path("runs", "0" * 32 + ".parquet")
    pl.DataFrame({"key": [1.5]}).write_parquet(unrelated_parquet)
    for _ in range(2):
        results = run_experiment(CORRIDOR_EXPERIMENT, ".")
        assert results.report().name == "report-2.html"
        assert results.watch("dyna").name == "watch-1-2.gif"
    assert are_user_files_intact(user_paths)
    assert unrelated_parquet.exists()
    assert results.summary()["seeds"].to_list() == [2]
    assert caplog.text.count("report.html is left as it is") == 1


def test_watch_refuses_to_overwrite_a_user_file():
    results = run_experiment(CORRIDOR_EXPERIMENT)
    for _ in range(2):
        results.watch("dyna", "output.gif")
    user_paths = create_user_files("user.gif")
    with pytest.raises(dynaplan.InputError, match="did not write it"):
        results.watch("dyna", "user.gif")
    assert are_user_files_intact(user_paths)


@pytest.mark.parametrize("text", ["user data", '{"format": 1}', "[1]"])
def test_unrelated_experiment_json_is_rejected_and_preserved(text):
    Path("experiment.json").write_text(text)
    with pytest.raises(dynaplan.InputError, match="is not dynaplan's"):
        run_experiment(CORRIDOR_EXPERIMENT, ".")
    assert Path("experiment.json").read_text() == text


def test_compare_does_not_overwrite_a_user_experiment_toml():
    user_paths = create_user_files("experiment.toml")
    Path("map.txt").write_text("S..G")
    size_arguments = ["--seeds", 1, "--set", "steps=1100", "--set", "tuning_seeds=1"]
    result = invoke_cli("compare", "map.txt", "--out", ".", "--workers", 1, "--no-report", *size_arguments)
    assert are_user_files_intact(user_paths)
    assert "[agents.dyna" in Path("experiment-2.toml").read_text()
    assert result.exit_code == 0


@pytest.mark.parametrize("runs_first", [False, True])
def test_format_1_report_files_are_treated_as_outputs(runs_first):
    shutil.copytree(REPOSITORY_ROOT / "tests/data/format-1", "old")
    user_paths = create_user_files("old/figures/sketch.png")
    for name in ("old/report.html", "old/figures/greedy.png"):
        Path(name).write_text("of 0.1.0")
    results = run_experiment(CORRIDOR_EXPERIMENT, "old") if runs_first else dynaplan.load("old")
    assert results.report().name == "report.html"
    assert not Path("old/figures/greedy.png").exists()
    edited_paths = create_user_files("old/report.html")
    assert results.report().name == "report-2.html"
    assert are_user_files_intact([*user_paths, *edited_paths])
