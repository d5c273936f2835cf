"""Text files as people and spreadsheets save them, and damaged."""

import codecs
import gzip
import re
import shutil

import numpy as np
import polars as pl
import pytest
from support import DATA, assert_same, long_table, normal_log_lik

import polars_loo as plo
from polars_loo.sources.files.plain import read_table
from polars_loo.sources.text.header import read_header

FORMATS = DATA / "formats"
ARRAY = normal_log_lik(n_obs=5, n_draws=30, n_chains=2)


def saved(tmp_path, text, name="fit.csv"):
    (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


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


@pytest.mark.parametrize("header", ["obs,draw,log_lik", "obs,draw,log_lik\n\n", "V1,V2\n", "\n\n"])
def test_a_file_without_rows_is_named(header, tmp_path):
    with pytest.raises(plo.InputError, match=r"fit.csv' (has a header but no rows|is empty)"):
        plo.loo(saved(tmp_path, header))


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


def test_what_may_be_thousands_is_not_taken_for_a_fraction(tmp_path):
    with pytest.raises(plo.InputError, match="line 2: column 'y_rep' holds '1,234'"):
        plo.scan(saved(tmp_path, 'obs,draw,y_rep\n1,1,"1,234"\n1,2,"2,000"\n'), var="y_rep")


def test_a_scan_outlives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(FORMATS)
    scans = [plo.scan(name) for name in SAMPLES]
    monkeypatch.chdir(tmp_path)
    assert [scan.collect().height for scan in scans] == [4800, 4800, 4800, 2400]


def test_a_wide_file_without_its_last_line_end(tmp_path):
    path = saved(tmp_path, (FORMATS / "r/matrix.csv").read_text()[:-5])
    with pytest.warns(UserWarning, match="line 401 has no line end"):
        assert plo.loo(path)["n_draws"][0] == 400
    assert plo.loo(path, on_truncated="keep")["n_draws"][0] == 399


BY_DRAW = long_table(ARRAY).sort("chain", "draw", "obs")
LAYOUTS = {
    "long": BY_DRAW,
    "wide": BY_DRAW.with_columns(obs=pl.format("log_lik[{}]", "obs")).pivot(
        "obs", values="log_lik"
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cut_between_rows_shows_in_the_chains(layout, tmp_path):
    cut = LAYOUTS[layout].filter((pl.col("chain") == 0) | (pl.col("draw") < 20))
    one_file = saved(tmp_path, cut.write_csv())
    by_chain = [
        saved(tmp_path, rows.write_csv(), f"{i}.csv") for (i,), rows in cut.group_by("chain")
    ]
    for files in one_file, by_chain:
        with pytest.raises(plo.InputError, match="chain 1 has 20 draws and chain 0 has 30"):
            plo.loo(files)
        assert_same(plo.loo(files, on_truncated="keep"), plo.loo(cut))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_models_in_one_file_may_have_other_chains(layout, tmp_path):
    table = LAYOUTS[layout]
    shorter = table.filter(pl.col("chain") == 0, pl.col("draw") < 20)
    both = pl.concat(t.with_columns(model=pl.lit(m)) for m, t in {"a": table, "b": shorter}.items())
    assert_same(plo.loo(saved(tmp_path, both.write_csv())), plo.loo(both))


def test_a_missing_row_is_not_blamed_on_the_chains(tmp_path):
    with pytest.raises(plo.InputError, match="observation 4 is missing chain 1, draw 29"):
        plo.loo(saved(tmp_path, BY_DRAW[:-1].write_csv()))


@pytest.mark.parametrize("units", ["-,ms,", ",(ms),text"])
def test_a_row_of_units_in_the_data_is_named(units, tmp_path):
    rows = "1,250.8,a\n2,NA,b\n3,321.4,c\n"
    with pytest.raises(plo.InputError, match=r"fit.csv', line 2 holds no numbers.* units"):
        read_table(saved(tmp_path, f"obs,y,group\n{units}\n{rows}"))
    assert read_table(saved(tmp_path, f"obs,y,group\nx,1.5,a\n{rows}"))["obs"][0] == "x"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,2.5,a\n2,b\n3,4.5,c\n", r"line 3 has 2 fields, and the header on line 1 has 3.* ','"),
        ("1,2.5,a\n2,3.5,b\n3,4", r"line 4 has 2 fields.* cut short"),
        ("1,2.5\n2,3.5\n3,4.5,c\n4", r"line 2 has 2 fields.* spreadsheet.* ','"),
        ("1,2.5,\n2,b\n3,c\n4,5.5,d\n", r"line 3 has 2 fields.* spreadsheet"),
        ('1,2.5,"two\n\nlines"\n\n2,b\n3,4.5,c\n', r"line 6 has 2 fields"),
        ('1,2.5,a\n2,3.5,b\n3,4.5,"c', r"line 4 has a quote that is not closed"),
    ],
)
def test_a_short_row_in_the_data_is_named(rows, message, tmp_path):
    with pytest.raises(plo.InputError, match=f"fit.csv', {message}"):
        read_table(saved(tmp_path, f"obs,y,group\n{rows}"))


def test_data_needs_the_empty_cells_that_end_its_rows(tmp_path):
    text = 'Trial 3\n\nobs,y,remark\n1,2.5,\n,,\n# checked\n2,3.5,"late,\nagain"\n3,,\n\n'
    expected = {"obs": [1, 2, 3], "y": [2.5, 3.5, None], "remark": [None, "late,\nagain", None]}
    assert read_table(saved(tmp_path, text)).to_dict(as_series=False) == expected
    with pytest.raises(plo.InputError, match=r"line 4 has 2 fields.* end it with ','"):
        read_table(saved(tmp_path, text.replace("2.5,", "2.5").replace("3,,", "3")))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_data_that_may_be_cut_in_its_last_cell(pack, tmp_path):
    with pytest.warns(UserWarning, match="line 3 has no line end"):
        table = read_table(saved(tmp_path, pack(b"obs,y\n1,250\n2,32")))
    assert table["y"].to_list() == [250, 32]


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


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("keys", [["a", "#2", "c", "#4", "e"], ["#1", "#2", "#3", "#4", "#5"]])
def test_a_key_that_starts_like_a_comment_keeps_its_rows(keys, separator, tmp_path):
    table = long_table(ARRAY).select(
        pl.col("obs").replace_strict(dict(enumerate(keys))), pl.exclude("obs"), remark=None
    )
    text = table.write_csv(separator=separator, decimal_comma=separator == ";")
    comments = f"#checked{separator}by hand\n# seed{separator}12\n\n"
    assert_same(plo.loo(saved(tmp_path, text + comments)), plo.loo(table))
    data = pl.DataFrame({"obs": keys, "y": range(5), "x": [1, None, 3, None, 5]})
    assert read_table(saved(tmp_path, data.write_csv(separator=separator) + comments)).equals(data)


@pytest.mark.parametrize("above", ["", "A title\n#run 7\n", "A title\n#seeds,1,2,3,4\n"])
def test_a_comment_with_a_number_is_not_taken_for_the_first_row(above, tmp_path):
    table = long_table(ARRAY).select(pl.lit("m").alias("model"), pl.all())
    header, rows = table.write_csv().split("\n", 1)
    head = read_header(saved(tmp_path, f"{above}{header}\n#exported in 2024\n{rows}"))
    assert head.names == table.columns and head.first_row[0] == "m"


def test_a_line_that_may_be_a_comment_or_a_row_is_named(tmp_path):
    with pytest.raises(plo.InputError, match="line 302 has 2 fields"):
        plo.loo(saved(tmp_path, long_table(ARRAY).write_csv() + "#12,3\n"))


def test_a_key_turns_out_to_be_text_late_in_the_file(tmp_path):
    rows = [f"{key},{draw},-1.{draw}" for key in [*range(3000), "007"] for draw in range(2)]
    read = plo.scan(saved(tmp_path, "\n".join(["obs,draw,log_lik", *rows]))).collect()
    assert read["obs"].n_unique() == 3001


@pytest.mark.parametrize("odd", [0, 40_000, 99_999])
def test_every_piece_of_a_long_file_has_a_say(odd, tmp_path):
    rows = [f"{key};1;-1,5;{key % 2}" for key in range(100_000)]

    def with_row(row):
        lines = ["obs;draw;log_lik;y", *rows[:odd], row, *rows[odd + 1 :], "", ";;;", ""]
        return saved(tmp_path, "\n".join(lines))

    with plo.Config(memory_budget="8MB"):
        read = plo.waic(with_row("007;1;-1,5;0,5"))
        assert read["obs"].n_unique() == 100_000 and (read["lpd"] == -1.5).all()
        assert read.filter(obs="007")["y"].item() == 0.5
        with pytest.raises(
            plo.InputError, match=f"line {odd + 2}: column 'log_lik' holds '-1.234'"
        ):
            plo.waic(with_row(f"{odd};1;-1.234;0"))


def test_numbers_as_r_writes_them(tmp_path):
    path = saved(tmp_path, 'obs draw log_lik\n"1" 1e+05 1 NA\n"2" 1e+05 2 -Inf\n"3" 2 1 -1e-04\n')
    assert plo.scan(path).collect().drop("model").rows() == [
        (1, 100_000, None),
        (2, 100_000, -np.inf),
        (1, 2, -1e-4),
    ]


def test_a_file_without_a_header_is_refused(tmp_path):
    np.savetxt(tmp_path / "fit.csv", ARRAY[0], delimiter=",")
    with pytest.raises(plo.InputError, match="line 1 holds numbers where the column names"):
        plo.loo(tmp_path / "fit.csv")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [*SAMPLES[1:], "r/draws_df_csv2.csv", "cmdstan/gq_1.csv", "long"])
def test_fuzzed_text_is_refused_or_read_as_it_stands(name, tmp_path):
    rng = np.random.default_rng(len(name))
    data = (
        long_table(ARRAY).write_csv().encode() if name == "long" else (FORMATS / name).read_bytes()
    )
    pieces = [*(bytes([byte]) for byte in b'",;\t\n\r#.-=[] \0\xff9e'), b"", b"NA", codecs.BOM_UTF8]
    shutil.copy(FORMATS / "cmdstan/plain_1.csv", tmp_path)  # The fit of gq_1.csv.
    original, outcomes = plo.scan(saved(tmp_path, data)).collect(), set()
    for _ in range(60):
        changed = bytearray(data[: rng.integers(len(data))] if rng.random() < 0.3 else data)
        for _ in range(n_edits := rng.integers(1, 5)):
            start = int(rng.integers(rng.choice([40, 1600, len(data)])))
            changed[start : start + rng.choice([0, 1, 30])] = pieces[rng.integers(len(pieces))]
        try:
            scores = plo.loo(path := saved(tmp_path, bytes(changed)))
        except plo.InputError:
            outcomes.add("refused")
            continue
        outcomes.add("accepted")
        read = plo.scan(path).collect()
        assert_same(scores, plo.loo(read), check_row_order=False)
        # Each edit, and the cut, may have changed one number. No other may be new, or have moved.
        new = read.filter(~pl.col("log_lik").is_in(original["log_lik"].implode()))
        labelled = read.select("log_lik", own=pl.exclude("model", "chain", "draw", "log_lik", "y"))
        owners = labelled.join(original, on="log_lik").group_by("own")
        main = owners.agg(share=pl.col("obs").unique_counts().max() / pl.len())
        assert new.height <= n_edits + 1 and main["share"].min() > 0.9
    assert "refused" in outcomes


@pytest.mark.parametrize("header", ["#,site,arm", '"#","site","arm"'])
def test_a_header_may_start_with_a_column_called_hash(header, tmp_path):
    table = read_table(saved(tmp_path, f"# Trial 3\n#,,\n{header}\n1,north,a\n2,south,b\n"))
    assert table.columns == ["#", "site", "arm"]
    assert table.rows() == [(1, "north", "a"), (2, "south", "b")]
