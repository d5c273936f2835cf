"""Wide and long tables: in memory, in columnar files, and as people save text."""

import codecs
import gzip
import re
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, assert_same, long_table, normal_log_lik, shuffled

import polars_loo as plo

FORMATS = DATA / "formats"
ARRAY = normal_log_lik(n_obs=5, n_draws=30, n_chains=2)


def wide_table(array, name="log_lik[{}]"):
    chain, draw = np.indices(array.shape[:2]).reshape(2, -1)
    columns = {name.format(i): array[..., i].ravel() for i in range(array.shape[2])}
    return pl.DataFrame({".chain": chain, ".iteration": draw, **columns})


def saved(tmp_path, text, name="fit.csv"):
    (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def _file(write):
    def saving(table, folder):
        write(table, path := Path(folder, "fit"))
        return path

    return saving


CARRIERS = {
    "frame": lambda table, _: table,
    "lazy": lambda table, _: table.lazy().filter(pl.first().is_not_null()),
    "pandas": lambda table, _: table.to_pandas(),
    "duckdb": lambda table, _: duckdb.from_arrow(table.to_arrow()),
    "parquet": _file(pl.DataFrame.write_parquet),
    "ipc": _file(pl.DataFrame.write_ipc),
    "csv": _file(pl.DataFrame.write_csv),
    "csv.gz": _file(lambda t, path: path.write_bytes(gzip.compress(t.write_csv().encode()))),
    "csv2": _file(lambda table, path: table.write_csv(path, separator=";", decimal_comma=True)),
    "pandas csv": _file(lambda table, path: table.to_pandas().to_csv(path)),
    "pandas parquet": _file(lambda t, path: t.to_pandas().iloc[::-1].to_parquet(path, index=True)),
}


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("layout", [None, "log_lik[{}]", "log_lik.{}", "log_lik.{}.", "V{}", "{}"])
def test_every_layout_in_every_carrier(layout, carrier, tmp_path):
    table = shuffled(wide_table(ARRAY, layout) if layout else long_table(ARRAY))
    assert_same(plo.loo(CARRIERS[carrier](table, tmp_path)), plo.loo(ARRAY))


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 12)),
    carrier=st.sampled_from(list(CARRIERS)),
    layout=st.sampled_from([wide_table, long_table]),
    seed=st.integers(0, 99),
)
def test_random_draws_come_back_exactly(shape, carrier, layout, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape) * 10.0 ** rng.integers(-20, 20, shape)
    with tempfile.TemporaryDirectory() as folder, plo.Config(memory_budget="64kB"):
        source = CARRIERS[carrier](shuffled(layout(values), seed), folder)
        read = plo.scan(source).sort("chain", "draw", "obs").collect()
    np.testing.assert_array_equal(read["log_lik"].to_numpy().reshape(shape), values)


def _each_row(change):
    return lambda text: "".join(
        line if line.startswith("#") else change(line[:-1]) + "\n"
        for line in text.splitlines(keepends=True)
    )


SAVED_AS = {
    "semicolons": _each_row(lambda row: re.sub(r"(?<=\d)\.(?=\d)", ",", row.replace(",", ";"))),
    "tabs": _each_row(lambda row: row.replace(",", "\t")),
    "spaces after": _each_row(lambda row: row.replace(",", ", ")),
    "quoted": _each_row(lambda row: '"' + row.replace('"', "").replace(",", '","') + '"'),
    "trailing separator": _each_row(lambda row: row + ","),
    "upper case": _each_row(str.upper),
    "minus sign": _each_row(lambda row: row.replace(",-", ",−")),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "mark": lambda text: "\ufeff" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n", 70) + ",,,\n\n",
    "title": lambda text: "Model 3, final\nExported,2024\n\n" + text,
    "separator line": lambda text: "sep=,\n" + text,
}
SAMPLES = ["r/tidy_long.csv", "r/draws_df.csv", "r/matrix.csv", "cmdstan/warmup_thin_1.csv"]


@pytest.mark.parametrize("way", SAVED_AS)
@pytest.mark.parametrize("name", SAMPLES)
def test_as_people_save_them(name, way, tmp_path):
    path = saved(tmp_path, SAVED_AS[way]((FORMATS / name).read_text()))
    columns = "obs", "elpd", "r_eff", "n_draws"
    assert_same(plo.loo(path)[columns], plo.loo(FORMATS / name)[columns])


@pytest.mark.parametrize("name", SAMPLES)
def test_other_encodings_are_named(name, tmp_path):
    text = (FORMATS / name).read_text()
    for data in text.encode("utf-16"), text.encode("utf-16-le"), b"\xe9t\xe9\n" + text.encode():
        with pytest.raises(plo.InputError, match=r"fit.csv', line 1 is not UTF-8"):
            plo.loo(saved(tmp_path, data))


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(
    "damage",
    [
        lambda cells: [*cells, "1"],
        lambda cells: cells[:1],
        lambda cells: [cells[0], *["#N/A"] * (len(cells) - 1)],
        lambda cells: ["#REF!"] * len(cells),
    ],
)
def test_a_damaged_line_is_named(name, damage, tmp_path):
    lines = (FORMATS / name).read_text().splitlines()
    lines[299] = ",".join(damage(lines[299].split(",")))
    with pytest.raises(plo.InputError, match=r"fit.csv', line 300\b"):
        plo.loo(saved(tmp_path, "\n".join(lines) + "\n"))


def test_totals_and_mixed_decimal_marks_are_refused(tmp_path):
    text = (FORMATS / "r/matrix_csv2.csv").read_text()
    with pytest.raises(plo.InputError, match="line 402: column 1 holds 'Total'"):
        plo.loo(saved(tmp_path, text + "Total" + ";-700,5" * 12 + "\n"))
    with pytest.raises(plo.InputError, match=r"line 402: column 'V1' holds '-1.234'"):
        plo.loo(saved(tmp_path, text + "401" + ";-1.234" * 12 + "\n"))


def test_a_wide_file_without_its_last_line_end(tmp_path):
    path = saved(tmp_path, (FORMATS / "r/matrix.csv").read_text()[:-5])
    with pytest.warns(UserWarning, match="line 401 has no line end"):
        assert plo.loo(path)["n_draws"][0] == 400
    assert plo.loo(path, on_truncated="keep")["n_draws"][0] == 399


@pytest.mark.parametrize(
    "keys",
    [
        ["007", "7", "07", "8", "9"],
        ["1.1", "1.10", "2", "3", "4"],
        ["1", "2", "3", "4", "NA"],
        ["#1", "a,b", 'say "x"', "São Paulo", "x;y"],
        [f"1234567890123456789012{i}" for i in range(5)],
    ],
)
def test_text_keys_stay_distinct(keys, tmp_path):
    table = long_table(ARRAY).select(
        pl.col("obs").replace_strict(dict(enumerate(keys))), pl.exclude("obs")
    )
    assert_same(plo.loo(saved(tmp_path, table.write_csv())), plo.loo(table))


def test_a_key_turns_out_to_be_text_late_in_the_file(tmp_path):
    rows = [f"{key},{draw},-1.{draw}" for key in [*range(3000), "007"] for draw in range(2)]
    read = plo.scan(saved(tmp_path, "\n".join(["obs,draw,log_lik", *rows]))).collect()
    assert read["obs"].n_unique() == 3001


def test_numbers_as_r_writes_them(tmp_path):
    path = saved(tmp_path, 'obs draw log_lik\n"1" 1e+05 1 NA\n"2" 1e+05 2 -Inf\n"3" 2 1 -1e-04\n')
    assert plo.scan(path).collect().drop("model").rows() == [
        (1, 100_000, None),
        (2, 100_000, -np.inf),
        (1, 2, -1e-4),
    ]


@pytest.mark.parametrize("carrier", ["frame", "parquet", "csv"])
def test_tidybayes_leaves_chains_blank(carrier, tmp_path):
    blank = pl.lit(None, pl.Int32)
    table = long_table(ARRAY).select(
        pl.lit(1.5).alias("wt"),
        pl.col("obs").alias(".row"),
        blank.alias(".chain"),
        blank.alias(".iteration"),
        (30 * pl.col("chain") + pl.col("draw")).alias(".draw"),
        "log_lik",
    )
    expected = plo.loo(ARRAY.reshape(1, 60, 5))
    assert_same(plo.loo(CARRIERS[carrier](table, tmp_path)).drop(".row"), expected)


@pytest.mark.parametrize("carrier", ["frame", "csv", "duckdb"])
def test_one_variable_below_another(carrier, tmp_path):
    wide = wide_table(ARRAY).with_columns(mu=pl.col(".iteration") / 7, energy__=1.0)
    named = wide.unpivot(index=[".chain", ".iteration"], variable_name="parameter")
    gathered = named.select(
        ".chain",
        ".iteration",
        pl.col("parameter").str.extract(r"\[(\d+)").cast(pl.Int64).alias("i"),
        pl.col("parameter").str.extract(r"^(\w+)").alias(".variable"),
        pl.col("value").alias(".value"),
    )
    for table in named, gathered:
        source = CARRIERS[carrier](table, tmp_path)
        assert_same(plo.loo(source).drop("i", strict=False), plo.loo(ARRAY))
        for options, expected in [({}, ["mu"]), ({"var": "log_lik[3]"}, ["log_lik[3]"])]:
            read = plo.scan(source, kind="parameters", **options).collect()
            assert read["parameter"].unique().to_list() == expected


@pytest.mark.parametrize("carrier", ["frame", "csv"])
def test_several_variables_are_separate_observations(carrier, tmp_path):
    expected = [*plo.loo(ARRAY)["elpd"], *plo.loo(2 * ARRAY)["elpd"]]
    wide = wide_table(ARRAY, "a.{}").hstack(wide_table(2 * ARRAY, "b.{}")[:, 2:])
    for table in wide, long_table(ARRAY, "a", b=2 * ARRAY):
        pointwise = plo.loo(CARRIERS[carrier](table, tmp_path), var=["a", "b"])
        assert pointwise["variable"].to_list() == [*"aaaaabbbbb"]
        assert pointwise["elpd"].to_list() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("carrier", ["frame", "csv"])
def test_models_in_a_wide_table(carrier, tmp_path):
    arrays = {"007": ARRAY, "7": 2 * ARRAY[:, :25]}
    table = pl.concat(wide_table(a).with_columns(model=pl.lit(name)) for name, a in arrays.items())
    assert_same(plo.loo(CARRIERS[carrier](shuffled(table), tmp_path)), plo.loo(arrays))


def test_wide_files_are_chains_only_if_they_say_so(tmp_path):
    for (chain,), rows in wide_table(ARRAY).group_by(".chain"):
        rows.write_csv(tmp_path / f"with_{chain}.csv")
        rows.drop(".chain", ".iteration").write_csv(tmp_path / f"without_{chain}.csv")
    assert_same(plo.loo(tmp_path / "with_*.csv"), plo.loo(ARRAY))
    with pytest.raises(plo.InputError, match="hold the same observations"):
        plo.loo(tmp_path / "without_*.csv")


def test_columns_named_after_observations_need_dims():
    table = pd.DataFrame(ARRAY.reshape(60, 5), columns=["Oslo", "Rome, IT", "c", "d", "e"])
    with pytest.raises(plo.InputError, match="dims="):
        plo.loo(table)
    pointwise = plo.loo(table, dims=("draw", "obs"), n_chains=2)
    assert pointwise["obs"].to_list() == list(table.columns)
    assert_same(pointwise.drop("obs"), plo.loo(ARRAY).drop("obs"))
    with pytest.raises(plo.InputError, match="rows are always draws"):
        plo.loo(pd.DataFrame(ARRAY.reshape(60, 5).T), dims=("obs", "draw"))


def test_predictive_draws_are_matched_by_index():
    table = wide_table(ARRAY).hstack(wide_table(ARRAY + 1, "new[{}]")[:, :1:-1])
    read = plo.scan(table, var=["log_lik", "y_rep"], y_rep="new").collect()
    assert read["y_rep"].equals(read["log_lik"] + 1, check_names=False)
    with pytest.raises(plo.InputError, match="same elements"):
        plo.scan(table.drop("new[2]"), var=["log_lik", "y_rep"], y_rep="new")


def test_a_file_without_a_header_is_refused(tmp_path):
    np.savetxt(tmp_path / "fit.csv", ARRAY[0], delimiter=",")
    with pytest.raises(plo.InputError, match="line 1 holds numbers where the column names"):
        plo.loo(tmp_path / "fit.csv")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [*SAMPLES[1:], "r/draws_df_csv2.csv", "cmdstan/gq_1.csv", "long"])
def test_fuzzed_text_gives_a_result_or_an_input_error(name, tmp_path):
    rng = np.random.default_rng(len(name))
    data = (
        long_table(ARRAY).write_csv().encode() if name == "long" else (FORMATS / name).read_bytes()
    )
    pieces = [*(bytes([byte]) for byte in b'",;\t\n\r#.-=[] \0\xff9e'), b"", b"NA", codecs.BOM_UTF8]
    refused = 0
    for _ in range(60):
        changed = bytearray(data[: rng.integers(len(data))] if rng.random() < 0.3 else data)
        for _ in range(rng.integers(1, 5)):
            start = int(rng.integers(rng.choice([40, 1600, len(data)])))
            changed[start : start + rng.choice([0, 1, 30])] = pieces[rng.integers(len(pieces))]
        try:
            plo.loo(saved(tmp_path, bytes(changed)))
        except plo.InputError:
            refused += 1
    assert refused > 10
