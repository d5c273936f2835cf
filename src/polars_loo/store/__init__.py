"""A folder of pointwise results, one Parquet file per model."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, overload

import polars as pl
from polars.testing import assert_frame_equal

from polars_loo.errors import ComparisonWarning, InputError, by_name, join_names, shown, warn
from polars_loo.frames import as_frame
from polars_loo.pointwise.inputs import as_pointwise
from polars_loo.runtime.lazy import rescanned
from polars_loo.schema import Names, names, stack_models
from polars_loo.sources import DrawsLike
from polars_loo.sources.files.fingerprint import fingerprint
from polars_loo.sources.files.plain import holds_scores, read_table
from polars_loo.store.folder import Entry, Folder
from polars_loo.verbs.compare.compare import compare
from polars_loo.verbs.score.loo import loo

_SET_ASIDE = "no longer in its source"
_KEEP_OR_REMOVE = (
    "Delete it with store.remove(name), or keep it for good with "
    "store.add(name, store.pointwise(models=name))."
)


class Store:
    """Pointwise results on disk, to compare many models and to query them with SQL.

    The folder is made by the first `add`. Other tools read `pointwise/*.parquet` in it.

    Examples
    --------
    >>> store = plo.Store(getfixture("tmp_path"))
    >>> store.add_models(plo.example("milk"))
    ['M_1', 'M_2', 'M_3', 'M_4']
    >>> store.sql("SELECT model FROM comparison WHERE rank = 1").item()
    'M_4'
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._folder = Folder(self.path)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def __contains__(self, name: object) -> bool:
        return self._folder.file(str(name)).exists()

    def models(self) -> list[str]:
        """The names of the stored models, sorted."""
        return [entry.model for entry in self._folder.entries()]

    def add(self, name: str, source: DrawsLike, *, replace: bool = False, **options: Any) -> bool:
        """Score one model with `loo`, or take its finished pointwise table, and store the result.

        Files that were added with the same options and have not changed since are not read again.
        A different result under the same name is an error, unless `replace` is true. Readers and
        other writers see all of a model or none of it, whenever this is interrupted.

        Returns whether the store changed.
        """
        (name,), origin = by_name({name: source}), fingerprint(source, options)
        self._folder.check_format()
        stored = self._folder.entry(self._folder.file(name)) if origin else None
        if stored and stored.source == origin:
            return False
        table = _pointwise(source, options, name)
        return self._write(table.with_columns(model=pl.lit(name)), origin, 1, replace)

    def add_models(self, sources: DrawsLike, *, replace: bool = False, **options: Any) -> list[str]:
        """`add` each model of a dict, or of a source that names its own. Returns their names.

        A model that came from the same files, which no longer hold it, is kept but set aside:
        `pointwise` leaves it out unless it is asked for by name.
        """
        if isinstance(sources, dict):
            for name, source in by_name(sources).items():
                self.add(name, source, replace=replace, **options)
            return list(map(str, sources))
        origin = fingerprint(sources, options)
        origin = origin and f"{origin} with its own names"
        before = self._folder.entries()
        found = [entry for entry in before if origin and entry.source == origin]
        if found and len(found) == found[0].siblings:
            return [entry.model for entry in found]
        tables = _pointwise(sources, options, None).partition_by("model")
        for table in tables:
            self._write(table, origin, len(tables), replace)
        added = {table["model"][0] for table in tables}
        if origin:
            self._set_aside(added, origin, before)
        return sorted(added)

    def _set_aside(self, added: set[str], origin: str, before: list[Entry]) -> None:
        paths, others = origin.partition(" from ")[2], [e for e in before if e.model not in added]
        gone = [entry for entry in others if (entry.source or "").partition(" from ")[2] == paths]
        for entry in gone:
            with self._folder.locked():
                self._folder.write(read_table(entry.path), _SET_ASIDE, 1)
        # Version 0.1 did not note the paths, only which models came together.
        renewed = {entry.source for entry in before if entry.model in added} - {None}
        doubtful = [e for e in others if e.source in renewed and " from " not in str(e.source)]
        if names := [entry.model for entry in gone + doubtful]:
            kept = "and is left out of comparisons" if gone else "and is still compared"
            warn(
                f"Model {join_names(names)} is no longer in the files that it came from. It stays "
                f"in the store, {kept}. {_KEEP_OR_REMOVE}",
                ComparisonWarning,
            )

    def remove(self, name: str) -> None:
        """Delete a model's results."""
        self._folder.check_format()
        self._require([str(name)])
        self._folder.file(str(name)).unlink(missing_ok=True)

    def pointwise(self, *, models: Names | None = None) -> pl.LazyFrame:
        """The pointwise table of the models that are stored now, or of some of them.

        Each collect reads their results as they are then.
        """
        entries = self._folder.entries()
        if models is not None:
            wanted = self._require(names(models))
            entries = [entry for entry in entries if entry.model in wanted]
        elif aside := [entry.model for entry in entries if entry.source == _SET_ASIDE]:
            entries = [entry for entry in entries if entry.source != _SET_ASIDE]
            warn(
                f"Model {join_names(aside)} is left out, since the files that it came from no "
                f"longer hold it. {_KEEP_OR_REMOVE}",
                ComparisonWarning,
            )
        if not entries:
            raise InputError(
                f"There is no model in {str(self.path)!r}. Check the path, or add one."
            )
        scan = partial(self._scan, [entry.model for entry in entries])
        return rescanned(scan(set()).collect_schema(), scan)

    def _scan(self, models: list[str], _: set[str]) -> pl.LazyFrame:
        alike: dict[str, list[Path]] = {}
        for model in models:
            if (entry := self._folder.entry(self._folder.file(model))) is None:
                raise InputError(
                    f"Model {model!r} has been removed from the store since this frame was made. "
                    "Call store.pointwise() again."
                )
            alike.setdefault(repr(entry.schema), []).append(entry.path)
        scan = partial(pl.scan_parquet, glob=False, hive_partitioning=False)
        return stack_models([scan(paths) for paths in alike.values()])

    @overload
    def sql(
        self,
        query: str,
        tables: Mapping[str, Any] | None = None,
        *,
        lazy: Literal[False] = False,
        **more: Any,
    ) -> pl.DataFrame: ...

    @overload
    def sql(
        self,
        query: str,
        tables: Mapping[str, Any] | None = None,
        *,
        lazy: Literal[True],
        **more: Any,
    ) -> pl.LazyFrame: ...

    def sql(
        self,
        query: str,
        tables: Mapping[str, Any] | None = None,
        *,
        lazy: bool = False,
        **more: Any,
    ) -> Any:
        """Run Polars SQL on `pointwise`, `comparison`, and your own tables given by name."""
        pointwise = self.pointwise()

        def comparison(columns: set[str]) -> pl.LazyFrame:
            """Stacking is the slow part, so only a query that reads the weights pays for it."""
            return compare(pointwise, weights="stacking" if "weight" in columns else None)

        schema = comparison(set()).collect_schema()
        frames = {"pointwise": pointwise, "comparison": rescanned(schema, comparison)}
        for name, table in {**(tables or {}), **more}.items():
            if name in frames:
                raise InputError(f"The table name {name!r} is taken by the store. Choose another.")
            frames[name] = as_frame(table, f"The table {name!r}").lazy()
        try:
            result = pl.SQLContext(frames).execute(query, eager=False)
            return result if lazy else result.collect()
        except pl.exceptions.PolarsError as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"The query failed: {reason}. The tables are {join_names(frames)}."
            ) from error

    def _require(self, wanted: list[str]) -> set[str]:
        if missing := [name for name in wanted if name not in self]:
            raise InputError(
                f"The store has no model {join_names(missing)}; it has {join_names(self.models())}."
            )
        return set(wanted)

    def _write(self, table: pl.DataFrame, origin: str | None, siblings: int, replace: bool) -> bool:
        name, obs = table["model"][0], table["obs"]
        if len(faulty := obs.filter(obs.is_duplicated() | obs.is_null())):
            raise InputError(
                f"Model {name!r}: observation {shown(faulty[0])} is repeated or null. Give one "
                "row for each."
            )
        with self._folder.locked():
            self._check_joins(name, table.schema)
            same = name in self and _same_result(read_table(self._folder.file(name)), table)
            if name in self and not same and not replace:
                raise InputError(
                    f"The store already has a different result for model {name!r}. Pass "
                    "replace=True to overwrite it, or choose another name."
                )
            stored = self._folder.entry(self._folder.file(name)) if same else None
            # An equal result is rewritten only to note its new source, or new diagnostics.
            if (
                not stored
                or origin
                or stored.source == _SET_ASIDE
                or set(table.columns) - set(stored.schema)
            ):
                self._folder.write(table, origin, siblings)
        return not same

    def _check_joins(self, name: str, schema: pl.Schema) -> None:
        """One model that does not stack with the others would make the whole store unreadable."""

        def stack(others: Iterable[pl.Schema]) -> None:
            stack_models([pl.DataFrame(schema=columns) for columns in (*others, schema)])

        with suppress(pl.exceptions.PolarsError, InputError):
            return stack(self._folder.schemas())
        try:
            stack(entry.schema for entry in self._folder.entries() if entry.model != name)
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"A column of model {name!r} has a type that clashes with the stored models' "
                f"({error}). Cast or rename it."
            ) from error


def _pointwise(source: DrawsLike, options: dict[str, Any], name: str | None) -> pl.DataFrame:
    """The source itself if it is a pointwise table, or else its `loo`."""
    if isinstance(source, str | os.PathLike) and holds_scores(Path(source)):
        source = read_table(Path(source))
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        columns = source.collect_schema().names()
    else:
        columns = getattr(source, "column_names", getattr(source, "columns", []))
    if "elpd" not in list(columns):
        return loo(source if name is None else {name: source}, **options).lazy().collect()
    if options:
        raise InputError(
            f"{join_names(options)} does not apply to a finished pointwise table. Leave it out."
        )
    table = as_pointwise(source, "Store.add", ["elpd"]).collect()
    if table.is_empty() or table["model"].has_nulls():
        raise InputError(
            "The pointwise table is empty, or has rows without a model. Check any filter."
        )
    if name is not None and table["model"].n_unique() > 1:
        raise InputError(
            f"The table holds the models {join_names(table['model'].unique().sort())}. Use "
            "add_models."
        )
    return table.select("model", pl.exclude("model"))


def _same_result(stored: pl.DataFrame, table: pl.DataFrame) -> bool:
    if "diag_sampler" in table.columns and "diag_sampler" not in stored.columns:
        # Version 0.1 had the same scores, and fewer checks of them.
        stored, table = (
            t.drop("diag_sampler", "reliable", "note", strict=False) for t in (stored, table)
        )
    try:
        assert_frame_equal(
            stored.sort("obs"),
            table.sort("obs"),
            check_column_order=False,
            rel_tol=1e-12,
            abs_tol=1e-12,
        )
    except AssertionError:
        return False
    return True
