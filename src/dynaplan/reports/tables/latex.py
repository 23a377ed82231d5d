"""LaTeX tables that compile without packages under pdfLaTeX, XeLaTeX and LuaLaTeX."""

import itertools
import unicodedata

LINES_PER_PAGE = 36
"""A `tabular` cannot break across pages, so a table is split after this many lines."""
CHARACTERS_PER_LINE = 72
"""Line width of the article class in `\\small` type. The long columns of a wider table are wrapped."""
COLUMN_GAP = 2
"""Space between columns, in characters."""

# The file is a complete document if compiled standalone, and only a table if included with \input.
_PREAMBLE = r"""% Compile this file as it is, or \input it. With booktabs loaded, it uses its rules.
\expandafter\ifx\csname @nodocument\endcsname\relax \def\dynaplanend{}\else
\documentclass{article}\begin{document}\def\dynaplanend{\end{document}}\fi
\begingroup\small\setlength{\tabcolsep}{4pt}
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}"""
_POSTAMBLE = r"\par\endgroup\dynaplanend"
_SYMBOLS = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "[": "{[}",
    "*": "{*}",
    "−": "$-$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "√": r"$\surd$",
    "∞": r"$\infty$",
    "′": "$'$",
    "λ": r"$\lambda$",
    "Λ": r"$\Lambda$",
}
_GREEK_LETTERS = "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ"
_PDFLATEX_CHARACTERS = "ßøØæÆœŒłŁ–—‘’“”…°"  # noqa: RUF001
_ACCENTS = set("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327")


def format_latex_table(header: list[str], rows: list[list[str]], is_numeric: list[bool]) -> str:
    """Return the contents of a `.tex` file. Columns for which `is_numeric` is true are right-aligned."""
    content_widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    widths = _fit_column_widths(content_widths)
    is_wrapped = [width < content_width for width, content_width in zip(widths, content_widths, strict=True)]
    column_spec = "".join(
        rf"p{{{width / CHARACTERS_PER_LINE:.3f}\linewidth}}" if wrapped else "r" if numeric else "l"
        for width, wrapped, numeric in zip(widths, is_wrapped, is_numeric, strict=True)
    )
    alignments = [
        (r"\raggedleft " if numeric else r"\raggedright ") * wrapped
        for wrapped, numeric in zip(is_wrapped, is_numeric, strict=True)
    ]

    def format_row(cells: list[str]) -> str:
        return (
            " & ".join(alignment + escape_text(cell) for alignment, cell in zip(alignments, cells, strict=True))
            + r" \tabularnewline"
        )

    line_counts = [max(-(-len(cell) // max(width, 1)) for cell, width in zip(row, widths, strict=True)) for row in rows]
    page_indices = [(total - 1) // LINES_PER_PAGE for total in itertools.accumulate(line_counts)]
    tabulars = []
    for _, page_rows in itertools.groupby(zip(page_indices, rows, strict=True), key=lambda pair: pair[0]):
        body = [format_row(row) for _, row in page_rows]
        lines = [
            rf"\noindent\begin{{tabular}}{{@{{}}{column_spec}@{{}}}}",
            r"\toprule",
            format_row(header),
            r"\midrule",
            *body,
        ]
        tabulars.append("\n".join([*lines, r"\bottomrule", r"\end{tabular}"]))
    return "\n".join([_PREAMBLE, "\n\n".join(tabulars), _POSTAMBLE, ""])


def escape_text(text: str) -> str:
    return "".join(map(_escape_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def _escape_character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if character in _GREEK_LETTERS:
        name = unicodedata.name(character).split()[-1]
        return rf"$\{name.capitalize() if character.isupper() else name.lower()}$"
    letter, *accents = list(unicodedata.normalize("NFD", character))
    is_latin = letter.isascii() and letter.isprintable() and len(accents) < 2 and _ACCENTS.issuperset(accents)
    if (is_latin and ord(character) < 0x180) or character in _PDFLATEX_CHARACTERS:
        return character
    # pdfLaTeX fails on a character without a font, so print the code point there.
    literal = character * character.isprintable()
    return rf"\ifdefined\Umathcode {literal}\else{{[U+{ord(character):04X}]}}\allowbreak\fi{{}}"


def _fit_column_widths(widths: list[int]) -> list[int]:
    """Return `widths`, capped at the largest value for which the table fits in `CHARACTERS_PER_LINE`."""
    available_width = CHARACTERS_PER_LINE - COLUMN_GAP * (len(widths) - 1)
    max_width = max(widths)
    while max_width > 1 and sum(min(width, max_width) for width in widths) > available_width:
        max_width -= 1
    return [min(width, max_width) for width in widths]
