"""Columns of text as a Markdown, LaTeX or HTML table, escaped so that they print as they are."""

import html
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from polars_loo.display import cells


class Column(NamedTuple):
    name: str
    cells: list[str]
    numeric: bool


def _escaped(
    columns: list[Column], text: Callable[[str], str], number: Callable[[str], str]
) -> list[tuple[str, ...]]:
    """The rows, the header first."""
    escaped = [[text(c.name), *map(number if c.numeric else text, c.cells)] for c in columns]
    return list(zip(*escaped, strict=True))


# An underscore inside a word is no emphasis, and `<` or `&` before a space is no HTML.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|[<&](?! )")
# Not every Markdown lets a backslash escape these, but all read entities.
_ENTITIES = {"<": "&lt;", "&": "&amp;", "~": "&#126;", "$": "&#36;", "\\": "&#92;", "`": "&#96;"}


def as_markdown(columns: list[Column]) -> str:
    escape = partial(_MARKDOWN_SYNTAX.sub, lambda found: _ENTITIES.get(found[0], "\\" + found[0]))
    rows = _escaped(columns, escape, str)
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    layout = list(zip(widths, (column.numeric for column in columns), strict=True))

    def line(row: tuple[str, ...]) -> str:
        padded = (
            cell.rjust(width) if numeric else cell.ljust(width)
            for cell, (width, numeric) in zip(row, layout, strict=True)
        )
        return f"| {' | '.join(padded)} |"

    dashes = [("-" * (width + 1), numeric) for width, numeric in layout]
    rule = "|".join(f"{run}:" if numeric else f":{run}" for run, numeric in dashes)
    return "\n".join([line(rows[0]), f"|{rule}|", *map(line, rows[1:])])


_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After the `\\` that ends a row, `[` and `*` would be read as its options.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "'": r"\textquotesingle{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "−": "$-$",
        "∞": r"$\infty$",
    }
)


def as_latex(columns: list[Column]) -> str:
    def text(words: str) -> str:
        # Two hyphens or commas in a row would print as one other character.
        return re.sub(r"([-,])(?=\1)", r"\1{}", words.translate(_LATEX))

    rows = _escaped(columns, text, lambda number: text(cells.true_minus(number)))
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    alignment = "".join("r" if column.numeric else "l" for column in columns)
    lines = [r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([rf"\begin{{tabular}}{{{alignment}}}", *lines, r"\end{tabular}"])


def as_html(columns: list[Column]) -> str:
    styles = [f'style="text-align:{"right" if c.numeric else "left"}"' for c in columns]

    def line(row: tuple[str, ...], tag: str) -> str:
        marked = (f"<{tag} {style}>{cell}</{tag}>" for cell, style in zip(row, styles, strict=True))
        return f"<tr>{''.join(marked)}</tr>"

    header, *body = _escaped(columns, html.escape, lambda n: html.escape(cells.true_minus(n)))
    head = ["<thead>", line(header, "th"), "</thead>"]
    rows = ["<tbody>", *(line(row, "td") for row in body), "</tbody>"]
    return "\n".join(["<table>", *head, *rows, "</table>"])
