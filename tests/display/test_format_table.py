from xml.etree import ElementTree

import markdown
import polars as pl
import pytest
from markdown_it import MarkdownIt
from support import LATEX, NAMES, named

import polars_loo as plo


def cells(html):
    return [["".join(c.itertext()) for c in row] for row in ElementTree.fromstring(html).iter("tr")]


def test_rounding_is_that_of_a_paper():
    table = pl.DataFrame(
        {
            "model": ["a", "b", "c", "d"],
            "elpd_diff": [0.0, -0.04, -1234.56, float("-inf")],
            "se_diff": [0.0, 0.26, 70.0, None],
            "p_worse": [None, 0.004, 0.9951, 1.0],
            "diag_diff": pl.Series([None] * 4, dtype=pl.String),
            "weight": [0.666, 0.334, 1e-9, 0.0],
        }
    )
    assert cells(plo.format_table(table.lazy(), format="html")) == [
        ["model", "elpd_diff (se_diff)", "p_worse", "weight"],
        ["a", "0.0 (0.0)", "", "0.67"],
        ["b", "0.0 (0.3)", "<0.01", "0.33"],
        ["c", "−1234.6 (70.0)", ">0.99", "0.00"],
        ["d", "−∞", ">0.99", "0.00"],
    ]
    assert "-0.04 (0.26)" in plo.format_table(table, digits=2)


def test_a_metric_keeps_two_digits_of_its_error():
    table = pl.DataFrame({"value": [0.012345, 0.02], "se": [0.00123, 0.01]})
    assert "0.0123 (0.0012)" in plo.format_table(table)


@pytest.mark.parametrize(
    "render",
    [
        lambda table: plo.format_table(table, format="html"),
        lambda table: MarkdownIt("gfm-like", {"linkify": False}).render(plo.format_table(table)),
        lambda table: markdown.markdown(plo.format_table(table), extensions=["tables"]),
    ],
    ids=["html", "commonmark", "python-markdown"],
)
def test_names_render_as_themselves(render):
    table = named(NAMES)
    header, *rows = cells(render(table))
    assert header == table.columns
    assert rows == [[name, str(number)] for number, name in enumerate(NAMES)]


def test_latex_escapes_names():
    lines = plo.format_table(named(list(LATEX)), format="latex").splitlines()
    assert lines[0] == r"\begin{tabular}{lr}" and lines[-1] == r"\end{tabular}"
    assert lines[4:-2] == [rf"{text} & {number} \\" for number, text in enumerate(LATEX.values())]


def test_a_line_break_or_a_struct_stays_in_its_cell():
    table = pl.DataFrame({"model": ["a\nb"], "obs": [{"site": "x", "day": 2}]})
    assert cells(plo.format_table(table, format="html"))[1] == ["a\\nb", "site=x, day=2"]
    assert len(plo.format_table(table).splitlines()) == 3


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (named(["a"]), {"format": "rtf"}, "'markdown', 'latex' and 'html'"),
        (named(["a"]), {"digits": -1}, "digits=-1"),
        (pl.DataFrame(), {}, "no columns"),
        ("table.csv", {}, "takes a table"),
    ],
)
def test_bad_input_names_the_remedy(table, options, message):
    with pytest.raises(plo.InputError, match=message):
        plo.format_table(table, **options)
