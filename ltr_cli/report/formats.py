"""Formats tables as Markdown and LaTeX, with user text escaped."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from ltr_cli.report.terminal import format_cell
from ltr_cli.runs.results import ReportTable

_GREEK_LETTERS = """
    alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau
    upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega
""".split()  # noqa: SIM905


def _get_greek_character(letter: str) -> str:
    case = "SMALL" if letter.islower() else "CAPITAL"
    return unicodedata.lookup(f"GREEK {case} LETTER {letter.upper().replace('LAMBDA', 'LAMDA')}")


_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # After \\, these start arguments.
    **{_get_greek_character(letter): f"$\\{letter}$" for letter in _GREEK_LETTERS},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "†": r"$^{\dagger}$",
    "±": r"$\pm$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
}
_HTML_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_SIGNED_NUMBER = re.compile(r"[-+]\d+(\.\d+)?([eE][-+]?\d+)?")
LATEX_PACKAGE_COMMENT = r"% Needs \usepackage{booktabs,graphicx}"


def _escape_markdown(cell: Any) -> str:
    return re.sub(
        r"[\\`*_\[\]|~$<>&]",
        lambda match: _HTML_ENTITIES.get(match[0], "\\" + match[0]),
        format_cell(cell),
    ).strip()


def format_markdown(table: ReportTable, notes: Sequence[str]) -> str:
    def format_row(cells: Iterable[Any]) -> str:
        return f"| {' | '.join(map(_escape_markdown, cells))} |"

    rule = "|" + "---|" * table.labels + "--:|" * (len(table.header) - table.labels)
    lines = [format_row(table.header), rule, *map(format_row, table.rows)]
    paragraphs = [f"**{_escape_markdown(table.title)}**", "\n".join(lines)]
    return "\n\n".join([*paragraphs, " ".join(map(_escape_markdown, notes))]) + "\n"


def escape_latex(cell: Any) -> str:
    text = re.sub(r" †$", "†", unicodedata.normalize("NFC", format_cell(cell)))
    return "".join(_LATEX_ESCAPES.get(character, character) for character in text).strip()


def _format_latex_cell(cell: Any) -> str:
    """Typesets a trailing significance mark as a superscript, and a sign in math mode."""
    text = escape_latex(cell)
    if match := re.fullmatch(r"(\d+\.\d{4})([-+])", text):
        return rf"{match[1]}\rlap{{$^{{{match[2]}}}$}}"
    return f"${text[0]}${text[1:]}" if _SIGNED_NUMBER.fullmatch(text) else text


def format_latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def format_latex_float(
    caption: str, alignment: str, header: list[str], body: list[str], environment: str = "table"
) -> str:
    """Returns a booktabs table, scaled down only if it is wider than the line."""
    lines = [
        LATEX_PACKAGE_COMMENT,
        rf"\begin{{{environment}}}",
        r"\centering",
        rf"\caption{{{caption}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def format_latex(table: ReportTable, notes: Sequence[str]) -> str:
    caption = " ".join(map(escape_latex, [f"{table.title}.", *notes]))
    alignment = "l" * table.labels + "r" * (len(table.header) - table.labels)
    header = format_latex_row(map(escape_latex, table.header))
    body = [format_latex_row(map(_format_latex_cell, row)) for row in table.rows]
    return format_latex_float(caption, alignment, [header], body)
