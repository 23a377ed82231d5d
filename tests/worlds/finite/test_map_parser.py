"""Parsing of maps in all dialects, and rejection of ambiguous ones."""

import contextlib

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dynaplan import InputError, solve
from dynaplan.worlds.finite.map_files.parser import parse_map
from dynaplan.worlds.finite.mdp import FLOOR, HOLE, MARK, WALL
from dynaplan.worlds.loading import load_world

DIGIT_LEGEND = {"0": "floor", "1": "wall", "2": "start", "3": "goal", "4": "hole", "5": "mark"}


def parse_cells(text, legend=None):
    """Parse `text`, and return its rows as lists of default symbols and cell rewards."""
    grid = parse_map(text, "the map", legend)
    symbol_by_kind = {FLOOR: ".", WALL: "#", HOLE: "H", MARK: "o"}
    rows = [
        [symbol_by_kind[kind] if np.isnan(reward) else reward for kind, reward in zip(kinds, rewards, strict=True)]
        for kinds, rewards in zip(grid.cells, grid.entry_rewards, strict=True)
    ]
    for symbol, cells in (("S", grid.starts), ("G", grid.goals)):
        for row, column in cells:
            rows[row][column] = symbol
    return rows


@st.composite
def generate_map_cases(draw):
    """Return a random map's rows, its text in a random dialect, its legend, and whether floor is blank."""
    separator = draw(st.sampled_from(["", " ", "   ", ",", ", ", ";", "\t"]))
    alphabet = draw(st.sampled_from([".#SGHo", "-wagl1", "FXsg*O", ".%SGHo", " #SGHo", "012345"]))
    alphabet = alphabet.replace("1", "o") if separator and alphabet[0] == "-" else alphabet
    assume(alphabet[0] != " " or separator.strip(" ") or not separator)
    rewards = [-0.5, -50.0, 12.25] if separator else []
    width, height = draw(st.integers(2, 7)), draw(st.integers(2, 6))
    row = st.lists(st.sampled_from([*"....##SGHo", *rewards]), min_size=width, max_size=width)
    rows = draw(st.lists(row, min_size=height, max_size=height))
    if draw(st.booleans()):
        rows = [["#"] * (width + 2), *(["#", *row, "#"] for row in rows), ["#"] * (width + 2)]
    assume(any("." in row for row in rows) and any("#" in row for row in rows))

    symbols = dict(zip(".#SGHo", alphabet, strict=True))
    quote = '"' if separator in (",", ";", "\t") and draw(st.booleans()) else ""
    decimal_mark = "," if (quote or "," not in separator) and draw(st.booleans()) else "."
    symbols |= {reward: f"{reward:g}".replace(".", decimal_mark) for reward in rewards}
    if separator and alphabet[0] == " ":
        symbols["."] = ""
    lines = [separator.join(quote + symbols[cell] + quote for cell in row) for row in rows]

    legend = DIGIT_LEGEND if alphabet[0] == "0" else {}
    has_blank_margin = any(set(edge) == {"."} for grid in (rows, list(zip(*rows))) for edge in (grid[0], grid[-1]))  # noqa: B905
    if alphabet[0] == " " and has_blank_margin:
        legend = {" ": "floor"}
    size = f"{len(rows)},{len(rows[0])}"
    header_lines = draw(
        st.sampled_from([[], ["// a comment"], ["My very own maze, drawn one rainy day in the spring", ""]])
    )
    header_lines += [size] * (alphabet[0] != "0" and draw(st.booleans()))
    line_end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    return rows, line_end.join(header_lines + lines) + line_end * draw(st.integers(0, 2)), legend, alphabet[0] == " "


@settings(max_examples=400)
@given(generate_map_cases())
def test_parse_map_recovers_cells_in_any_dialect(map_case):
    rows, text, legend, floor_is_blank = map_case
    try:
        actual_rows = parse_cells(text, legend)
    except InputError as error:
        # Only blank floor can be ambiguous, and the legend that the message suggests must resolve it.
        assert floor_is_blank and '{ " " = "floor" }' in str(error)
        actual_rows = parse_cells(text, {" ": "floor"})
    assert actual_rows == rows


@pytest.mark.parametrize(
    ("text", "legend", "rows"),
    [
        ("#####\n#S G#\n# # #", None, ["#####", "#S.G#", "#.#.#"]),
        ("S   G", None, ["S...G"]),
        ("S G", {" ": "floor"}, ["S.G"]),
        ("S  #\n\n#G", {" ": "floor"}, ["S..#", "....", "#G.."]),
        ("S,,G\n,,\n#,#,#", None, ["S.G", "...", "###"]),
        ("S,.,G,\n,,,\n#,#,#,\n,,,", None, ["S.G", "###"]),
        (",,,\n,#,#,#\n,#,,#\n,#,#,#", None, ["###", "#.#", "###"]),
        ("S . G;\n# # .;", None, ["S.G", "##."]),
        ("S\t\t\n\t\tG", {" ": "floor"}, ["S..", "..G"]),
        ("```\nS.G\n```", None, ["S.G"]),
        ("\tS.G\n\t##.", None, ["S.G", "##."]),
        ("Level one,,\n2,3,\nS,.,G\n#,#,.", None, ["S.G", "##."]),
        ("1.0e+00 0.0\n0.0 1.0", {"1": "wall", "0": "floor"}, ["#.", ".#"]),
        ("1,1\n0,1", {"1": "wall", "0": "floor"}, ["##", ".#"]),
        ("11111\n1 S 1\n11111", {"1": "wall"}, ["#####", "#.S.#", "#####"]),
        ("S█x", {"█": "wall", "X": "goal"}, ["S#G"]),
        ("Ss.", {"s": "hole"}, ["SH."]),
        ("wall,road\nroad,S", {"wall": "wall", "road": "floor"}, ["#.", ".S"]),
        ("1,1,1\nS,0,G", {"digits": "reward"}, [[1, 1, 1], ["S", 0, "G"]]),
        ("S1~", {"digits": "mark", "~": -3}, [["S", "o", -3]]),
        ("S +5 −2 1e-9", None, [["S", 5, -2, 1e-9]]),
        ("type octile\r\nheight 2\r\nwidth 4\r\nmap\r\n.GS@\r\nOTW.\r\n", None, ["...#", "###."]),
        ("height 2\nwidth 2\nmap\n.O\nSG", None, [".#", ".."]),
        ("An arena\n\nWidth: 2\nHeight: 1\n.@ ", None, [".#"]),
        ("height 1\nwidth 4\nS.#G", None, ["S.#G"]),
    ],
)
def test_parse_map_returns_expected_cells(text, legend, rows):
    assert parse_cells(text, legend) == [list(row) for row in rows]


@pytest.mark.parametrize(
    ("text", "legend", "message"),
    [
        ("1,1,1\nS,0,G", {}, "line 1, column 1: in a map with no wall symbol.*world.legend"),
        ("111\nS0G", {}, "no wall symbol"),
        ("111\nS.G", {}, "no wall symbol"),
        ("1,1,1\nS,0,G", {"1": "wall"}, "the 0 could be"),
        ("S G", {}, "spaces could be floor"),
        (",,\nS,,G", {}, "first row is blank"),
        ("S,-2,G\n,,\n-3,-3,-3", {}, "is blank"),
        ("S;-1,000;G", {}, "decimals or thousands"),
        ("0,1,2,3\nS,.,#,G", {}, "could be a header"),
        ("Maze\nS..G", {}, "could be a title"),
        ("S.Z.\n...G", {}, "unknown cell 'Z'"),
        ("S  #\n#G", {}, "trimmed"),
        ("type octile\nheight 2\nwidth 2\nmap\n..", {}, "size is given as 2,2"),
        ("type octile\nheight 9999\nwidth 9999\nmap\n..", {}, "The limit is"),
        ("type octile\nheight 2\nwidth 2\nmap\n..\n.", {}, "line 6: 1 cells, but the Moving AI header gives width 2"),
        ("type octile\nheight 1\nmap\n..", {}, "header has no 'width N'"),
        ("type octile\nheight 1\nwidth 2\nmap\n.?", {}, "unknown cell '.'. A Moving AI map has"),
        ("type octile\nheight 1\nwidth 2\nmap\nSG", {}, "no start and no goal. A Moving AI map cannot mark"),
        ("version 1\n0\ta.map\t9\t9\t1\t2\t3\t4\t2.8", {}, r"scenario.*a.map.*start = \[2, 1\].*at = \[4, 3\]"),
        ("S.G", {"1": "wal"}, "world.legend.*Did you mean 'wall'"),
        ("S.G", {"~": "reward"}, "Give its reward as a number"),
    ],
)
def test_ambiguous_or_invalid_map_is_rejected(text, legend, message):
    with pytest.raises(InputError, match=message):
        load_world({"layout": text, "legend": legend})


@settings(max_examples=300)
@given(st.text('SG.#01 ,;\t\n"-/Zq', max_size=14), st.sampled_from([{}, {" ": "floor"}, DIGIT_LEGEND, {",": "wall"}]))
def test_arbitrary_text_gives_map_or_input_error(text, legend):
    with contextlib.suppress(InputError):
        assert parse_map(text, "the map", legend).cells.size


def test_map_with_reward_cells_needs_no_goal():
    # Two moves reach the 5, and from then on every second move enters it again.
    assert solve(None, layout="# S . 5", episode_limit=6).best_return == 12


def test_map_without_task_needs_no_start_or_goal():
    mdp = load_world({"layout": ".#.\n..G"}, needs_task=False).mdp
    assert mdp.start_states.tolist() == [0, 2, 3, 4, 5]
    assert not len(mdp.goal_states) and not mdp.outcomes["terminal"].any()
