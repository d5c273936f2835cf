import io
import json
import math
import re

import click
import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from support import DATA, assert_same, long_table, normal_log_lik

import polars_loo as plo
from polars_loo.cli.commands import app
from polars_loo.display.export import json_lines
from polars_loo.display.terminal import print_table
from polars_loo.runtime import progress

MILK = sorted((DATA / "milk/log_lik").iterdir())
SCHOOLS = sorted((DATA / "eight_schools/log_lik").iterdir())


def run(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_the_table_explains_each_flag():
    lines = run("compare", *SCHOOLS).stdout.splitlines()
    assert lines[5].split()[:4] == ["hierarchical", "-0.4", "0.3", "0.88"]
    assert any(line.startswith("N < 100: ") for line in lines)
    assert any(line.startswith("k_psis > 0.70: ") and "moment_match" in line for line in lines)
    assert lines[-1].startswith("pooled leads hierarchical by 0.4")


def test_columns_line_up_whatever_their_letters(capsys):
    print_table(pl.DataFrame({"model": ["模型", "é", None], "elpd": [-10.04, 2.0, None], "n": 7}))
    assert capsys.readouterr().out.splitlines() == [
        "model   elpd  n",
        "───────────────",
        "模型   -10.0  7",
        "é        2.0  7",
        "              7",
    ]


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_declines(no_color, coloured):
    arguments, environment = ["compare", *map(str, SCHOOLS)], {"NO_COLOR": no_color}
    printed = CliRunner().invoke(app, arguments, color=True, env=environment).stdout
    assert ("\x1b[33mN < 100" in printed) == coloured
    assert click.unstyle(printed) == run(*arguments).stdout


def test_a_table_can_be_written_to_a_legacy_code_page():
    result = CliRunner(charset="cp1252").invoke(app, ["compare", *map(str, SCHOOLS)])
    assert result.exit_code == 0 and set(result.stdout.splitlines()[3]) == {"-"}


@pytest.mark.parametrize("count", [0, 1, 2**14, 2**14 + 1])
def test_json_gives_back_every_value(count):
    bits = np.random.default_rng(0).integers(-(2**63), 2**63, count)
    numbers = np.concatenate([[np.nan, np.inf, -np.inf, 1e16, 5e-324, -0.0], bits.view(float)])
    cycle = np.arange(count) % 3
    frame = pl.DataFrame(
        {
            "x": numbers[:count],
            '^"{n}"$': bits,
            "text": pl.Series(['é"\n', None, "{}"])[cycle],
            "flag": pl.Series([True, None, False])[cycle],
            "single": pl.Series([0.1, None, 2], dtype=pl.Float32)[cycle],
            "nested": pl.Series([{"a": [math.inf]}, None, {"a": []}])[cycle],
        }
    )
    read = json.loads("".join(json_lines(frame)), parse_constant=pytest.fail)
    assert read == frame.with_columns(frame["x"].fill_nan(None)).to_dicts()


def test_formats_hold_the_same_numbers():
    expected = plo.compare(plo.loo(MILK, model=plo.FILE))
    assert_same(
        pl.read_csv(io.StringIO(run("compare", *MILK, "-f", "csv").stdout), schema=expected.schema),
        expected,
    )
    assert_same(
        pl.DataFrame(json.loads(run("compare", *MILK, "-f", "json").stdout), expected.schema),
        expected,
    )
    assert "| M" in run("compare", *MILK, "--format", "markdown").stdout


def test_an_infinite_k_stays_infinite_and_warnings_go_to_stderr():
    path = DATA / "awkward/04_one_draw_dominates.parquet"
    result = run("loo", path, "--format", "json")
    assert json.loads(result.stdout, parse_constant=pytest.fail)[5]["pareto_k"] == math.inf
    assert pl.read_csv(io.StringIO(run("loo", path, "-f", "csv").stdout))["pareto_k"][5] == math.inf
    assert "inf" in run("loo", path, "-f", "markdown").stdout.lower().replace("∞", "inf")
    assert "tail fit failed: " in run("loo", path).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["loo", DATA / "awkward/05_masked_nan.parquet"], "--on-nan"),
        (["compare", "nowhere.parquet"], "nowhere.parquet"),
        (["compare"], "Give some files"),
        (["compare", *MILK, "--baseline", "M_9"], "not among"),
        (["compare", MILK[0], SCHOOLS[0]], "different observations"),
        (["compare", *MILK, "--r-eff", "high"], "--r-eff"),
        (["compare", *MILK, "--data", "nowhere.csv"], "nowhere.csv"),
        (["loo", MILK[0], "-o", DATA / "README.md"], "exists"),
        (["sql", "nowhere", "SELECT 1"], "no model"),
    ],
)
def test_errors_are_one_message(arguments, words):
    result = run(*arguments, code=1)
    assert result.stderr.startswith("error: ")
    assert words in result.stderr
    assert not result.stdout


def test_names_stay_text(tmp_path):
    names = ["</script><b>x", "=1+1", "[red]", "a_b & c%", ":smile:", "\x1b[2J"]
    draws = pl.concat(
        long_table(normal_log_lik(seed=i)).with_columns(model=pl.lit(name))
        for i, name in enumerate(names)
    )
    draws.write_parquet(path := tmp_path / "draws.parquet")
    for command in "compare", "loo":
        text = run(command, path).stdout
        assert all(name in text for name in [*names[:-1], r"\x1b[2J"])
        assert "\x1b" not in text
    assert "\n'=1+1," in run("compare", path, "-f", "csv").stdout


def test_groups_saved_scores_and_the_store(tmp_path):
    plo.example("milk", "data").write_csv(data := tmp_path / "data.csv")
    assert "Strepsirrhine" in run("compare", *MILK, "--data", data, "--by", "clade").stdout
    assert "4 observations" in run("compare", *MILK, "--data", data, "--group", "clade").stdout
    expected = run("compare", *MILK).stdout
    run("loo", *MILK, "-o", tmp_path / "scores.parquet")
    assert run("compare", tmp_path / "scores.parquet").stdout == expected
    run("compare", *MILK[:3], "--store", tmp_path / "store")
    assert run("compare", MILK[3], "--store", tmp_path / "store").stdout == expected
    assert run("compare", "--store", tmp_path / "store").stdout == expected
    query = "SELECT species FROM pointwise JOIN milk USING (obs) WHERE model = 'M_4' AND obs = 1"
    assert (
        "Eulemur fulvus" in run("sql", tmp_path / "store", query, "--table", f"milk={data}").stdout
    )
    assert (
        "--replace"
        in run("compare", f"M_1={MILK[1]}", "--store", tmp_path / "store", code=1).stderr
    )


def test_report(tmp_path):
    fits = [f"{name}={DATA}/formats/cmdstan/{name}_[12].csv" for name in ("plain", "warmup_thin")]
    y = json.loads((DATA / "formats/cmdstan/reg.json").read_text())["y"]
    pl.DataFrame({"y": y}).with_row_index("obs", 1).write_csv(data := tmp_path / "data.csv")
    run(
        "report", *fits, "-o", tmp_path / "r.html", "--data", data, "--calibration", "--convergence"
    )
    text = (tmp_path / "r.html").read_text()
    draws, known = dict(fit.split("=") for fit in fits), pl.read_csv(data)
    more = {"data": known, "predictions": plo.predict(draws, data=known), "posterior": draws}
    expected = plo.report(plo.loo(draws, data=known), tmp_path / "python.html", **more).read_text()
    cells = re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", text)
    assert cells == re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", expected)
    best = plo.compare(plo.loo(draws)).row(0, named=True)
    assert f"{best['elpd']:.1f} ({best['se']:.1f})".replace("-", "−") in cells
    assert {"p_value", "rhat"} <= set(cells)


def test_data_may_spell_a_column_in_another_case(tmp_path):
    plo.example("milk", "data").write_csv(plain := tmp_path / "plain.csv")
    plo.example("milk", "data").rename(str.upper).write_csv(upper := tmp_path / "upper.csv")
    for option in "--by", "--group":
        printed = [
            run("compare", *MILK, "--data", data, option, "clade").stdout for data in (plain, upper)
        ]
        assert printed[0] == printed[1]


@pytest.mark.parametrize("verb", ["loo", "convert", "report"])
@pytest.mark.parametrize("name", ["data.parquet", "index.html", "comparison.parquet"])
def test_no_output_replaces_a_file_of_the_user(verb, name, tmp_path):
    plo.example("milk", "data").write_parquet(tmp_path / "data.parquet")
    plo.compare(plo.loo(MILK[0])).write_parquet(tmp_path / "comparison.parquet")
    (tmp_path / "index.html").write_text("<!DOCTYPE html><p>My page")
    before = (tmp_path / name).read_bytes()
    run(verb, MILK[0], "-o", tmp_path / name, code=1)
    assert (tmp_path / name).read_bytes() == before
    for _ in range(2):
        run(verb, MILK[0], "-o", tmp_path / "own.parquet")


def test_faults_of_the_sampler_are_told():
    for verb in "loo", "compare":
        printed = run(verb, DATA / "faults/advi.csv.gz").stdout
        assert "ADVI, not corrected" in printed and "loo_approximate" in printed
        assert "Every estimate is reliable" not in printed


def test_long_work_shows_a_bar(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    plo.loo(MILK[0])
    assert "Scoring" not in capsys.readouterr().err
    with plo.Config(progress=True):
        plo.loo(MILK[0])
    assert "100%" in capsys.readouterr().err


def test_a_report_replaces_a_report_but_not_a_fit(tmp_path):
    draws = MILK[0].read_bytes()
    (fit := tmp_path / "fit.parquet").write_bytes(draws)
    assert "is not a report" in run("report", "-o", fit, *MILK[1:], code=1).stderr
    assert fit.read_bytes() == draws
    for title in "First", "Second":
        run("report", *MILK[:2], "-o", tmp_path / "page", "--title", title)
    assert "<h1>Second</h1>" in (tmp_path / "page").read_text(encoding="utf-8")


def test_groups_that_are_floats_are_printed_in_full(tmp_path):
    scores = {"model": list("aabb"), "obs": [1, 2] * 2, "elpd": [-1.0, -2.0, -3.0, -1.0]}
    table = pl.DataFrame(scores | {"day": [2460000.25, 2460000.75] * 2})
    table.write_parquet(path := tmp_path / "scores.parquet")
    lines = run("compare", path, "--by", "day").stdout.splitlines()
    assert [line.split()[1] for line in lines[2:6]] == ["2460000.25"] * 2 + ["2460000.75"] * 2
