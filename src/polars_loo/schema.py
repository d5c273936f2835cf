"""Column names and types, the limits, and how keys become `obs`."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from polars_loo.errors import InputError, shown

type Names = str | Sequence[str]

DEFAULT_MODEL = "model"
MAX_DRAWS = 10_000_000
MAX_COLUMNS = 2_000_000
MAX_MODELS = 100_000

# Outside the reach of any name that a user's column has.
PRIVATE = "__polars_loo__"

POINTWISE = pl.Schema(
    {
        "elpd": pl.Float64,
        "p_eff": pl.Float64,
        "lpd": pl.Float64,
        "mcse": pl.Float64,
        "pareto_k": pl.Float64,
        "ess": pl.Float64,
        "r_eff": pl.Float64,
        "n_draws": pl.Int64,
        "target": pl.String,
        "method": pl.String,
        "reliable": pl.Boolean,
        "note": pl.String,
        "diag_sampler": pl.String,
    }
)
"""The columns of a pointwise table after `model` and `obs`."""

N_PAST = "n_past"
"""The column that puts the rows of `lfo` in the order of time."""

PREDICTED_CLASS, CLASS_PROBABILITIES, CLASSES_ORDERED = (
    "predicted_class",
    "class_probabilities",
    "classes_ordered",
)
"""The columns that mark predictions of classes."""

LOG_JACOBIAN = "log_jacobian"
"""The column that keeps what `jacobian` has added, so that a repair can add it again."""

# Targets read "loo", "kfold(...)", "group(...)" or "lfo(...)".
LOO = "loo"


def check_model_count(count: int) -> None:
    if count > MAX_MODELS:
        raise InputError(
            f"There are over {MAX_MODELS:,} models, which is the limit. Check the column that "
            "names them."
        )


def horizon_of(target: str | None) -> int:
    """How many steps of a series each row of a target predicts; 0 if it is of no series."""
    found = re.fullmatch(r"lfo\(.*horizon=(\d+)\)", target or "")
    return int(found[1]) if found else 0


def names(given: Names | None) -> list[str]:
    return [] if given is None else [given] if isinstance(given, str) else list(given)


def changes(columns: pl.Expr) -> pl.Expr:
    """Where a row differs from the one before. Seeing that is quicker than hashing the rows."""
    return pl.any_horizontal(columns.ne_missing(columns.shift()))


def col(name: str) -> pl.Expr:
    """A user's column. `pl.col` would take `*` or `^...$` for a pattern."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        return pl.col(f"^{pl.escape_regex(name)}$")
    return pl.col(name)


def as_obs(key: Iterable[str]) -> pl.Expr:
    """The `obs` column: the key itself, or a Struct of its columns."""
    columns = [col(name) for name in key]
    return (columns[0] if len(columns) == 1 else pl.struct(columns)).alias("obs")


def obs_of(keys: pl.DataFrame) -> pl.Series:
    """`as_obs` for a frame of keys alone."""
    return keys.to_series().alias("obs") if keys.width == 1 else keys.to_struct("obs")


def obs_type(key: pl.Schema) -> pl.DataType:
    """The type of `obs` for these key columns."""
    return key.dtypes()[0] if len(key) == 1 else pl.Struct(key)


def key_columns(obs: pl.Series, key: Sequence[str]) -> dict[str, pl.Series]:
    """Each key column, taken back out of `obs`."""
    return {key[0]: obs.alias(key[0])} if len(key) == 1 else obs.struct.unnest().to_dict()


def common_key_type(a: pl.DataType, b: pl.DataType, owners: str) -> pl.DataType:
    """The type in which two keys match by value; `owners` names them if there is none."""
    if a == b:
        return a
    if a.is_integer() and b.is_integer():
        return pl.Int128() if {a, b} & {pl.UInt64(), pl.Int128()} else pl.Int64()
    if a.is_numeric() and b.is_numeric():
        return pl.Float64()
    if all(isinstance(kind, pl.String | pl.Categorical | pl.Enum) for kind in (a, b)):
        return pl.String()
    if isinstance(a, pl.Date | pl.Datetime) and isinstance(b, pl.Date | pl.Datetime):
        if getattr(a, "time_zone", None) == getattr(b, "time_zone", None):
            # Nanoseconds reach only from 1678 to 2261, so they are used only if one side has them.
            fine = "ns" in (getattr(a, "time_unit", None), getattr(b, "time_unit", None))
            return pl.Datetime("ns" if fine else "us", getattr(a, "time_zone", None))
    elif isinstance(a, pl.Struct) and isinstance(b, pl.Struct):
        ours, theirs = pl.Schema(a.to_schema()), pl.Schema(b.to_schema())
        if set(ours) == set(theirs):
            return pl.Struct({n: common_key_type(ours[n], theirs[n], owners) for n in ours})
    remedy = "Cast or rename them so that they agree."
    if a.is_integer() != b.is_integer():
        remedy = (
            "If the numbers are positions, list the other side's keys in that order as `labels`, "
            "and put them in the numbered table with table.with_columns("
            'obs=pl.col("obs").replace_strict(dict(enumerate(labels)))); for positions from 1, '
            "use enumerate(labels, 1). Models must first be scored one by one for that. "
            f"Otherwise, {remedy.lower()}"
        )
    raise InputError(
        f"The keys of {owners} cannot be matched: one is {a} and the other {b}. {remedy}"
    )


def common_obs_type(keys: Iterable[tuple[str, pl.Series]]) -> pl.DataType:
    """The type in which the `obs` of some owners match. Each shows a few keys, if it knows any."""
    (first, sample), *others = keys
    dtype = sample.dtype
    for owner, own in others:
        if own.dtype != dtype:
            dtype = common_key_type(
                dtype, own.dtype, f"{_showing(first, sample)} and {_showing(owner, own)}"
            )
    return dtype


def _showing(owner: str, keys: pl.Series) -> str:
    return owner if keys.is_empty() else f"{owner} ({', '.join(map(shown, keys.head(3)))}, …)"


def cast_key(key: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Cast to a common key type. Struct fields go by name, in whatever order they are."""
    if not isinstance(dtype, pl.Struct):
        return key.cast(dtype)
    fields = pl.Schema(dtype.to_schema()).items()
    return pl.struct(cast_key(key.struct.field(n), kind).alias(n) for n, kind in fields)


def stack_models[Frame: (pl.DataFrame, pl.LazyFrame)](tables: Sequence[Frame]) -> Frame:
    """Concatenate tables of several models, whose key types and other columns may differ."""
    if len(tables) == 1:
        return tables[0]
    schemas = [table.collect_schema() for table in tables]
    if all(schema == schemas[0] for schema in schemas):
        return pl.concat(tables)
    if "obs" in schemas[0]:
        dtype = common_obs_type(map(_some_keys, tables))
        tables = [table.with_columns(obs=cast_key(pl.col("obs"), dtype)) for table in tables]
    return pl.concat(tables, how="diagonal_relaxed")


def _some_keys(table: pl.DataFrame | pl.LazyFrame) -> tuple[str, pl.Series]:
    if isinstance(table, pl.LazyFrame) or table.is_empty():
        return "one model", pl.Series([], dtype=table.collect_schema()["obs"])
    return f"model {table['model'][0]!r}", table["obs"].head(3)
