"""The command's arguments and options, and their Python counterparts."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"


Sources = Annotated[
    list[str] | None,
    Argument(
        help="One per model, as PATH or NAME=PATH, unless a file has a model column.",
        show_default=False,
    ),
]
OutputFormat = Annotated[Format, Option("--format", "-f", help="How to print the result.")]
Baseline = Annotated[
    str | None, Option(help="The model to take differences from. Default: the best.")
]


def _reading(text: str, **more: Any) -> Any:
    return Option(help=text, rich_help_panel="Reading", show_default=False, **more)


def _scoring(text: str) -> Any:
    return Option(help=text, rich_help_panel="Scoring")


def _resources(text: str) -> Any:
    return Option(help=text, rich_help_panel="Resources", show_default=False)


@dataclass
class Reading:
    var: Annotated[
        list[str] | None, _reading("The log-likelihood variable; repeat for several.")
    ] = None
    obs: Annotated[list[str] | None, _reading("The key column; repeat for several.")] = None
    model: Annotated[str | None, _reading("The column that names the model.")] = None
    chain: Annotated[str | None, _reading("The column that numbers the chain.")] = None
    draw: Annotated[str | None, _reading("The column that numbers the draw.")] = None
    log_lik: Annotated[str | None, _reading("The column with the log-likelihood.")] = None
    y_rep: Annotated[str | None, _reading("The variable with the predictive draws.")] = None
    dims: Annotated[str | None, _reading("The axes of an array, such as draw,obs.")] = None
    n_chains: Annotated[int | None, _reading("Chains end to end, where they have no labels.")] = (
        None
    )
    on_nan: Annotated[str | None, _reading("'drop' leaves out observations with a NaN.")] = None
    on_truncated: Annotated[str | None, _reading("'keep' uses the whole draws of a cut file.")] = (
        None
    )

    def options(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if self.dims:
            given["dims"] = [name.strip() for name in self.dims.split(",")]
        if self.var and len(self.var) == 1:
            given["var"] = self.var[0]
        return given


@dataclass
class Scoring:
    r_eff: Annotated[str, _scoring("The draws' relative efficiency: auto or a number.")] = "auto"
    data: Annotated[Path | None, _scoring("A Parquet or CSV file with a row per observation.")] = (
        None
    )
    group: Annotated[list[str] | None, _scoring("Leave out a group at a time, by this column.")] = (
        None
    )
    y: Annotated[str | None, _scoring("The column with the response as modelled.")] = None
    store: Annotated[Path | None, _scoring("Keep results in this folder, and reuse them.")] = None
    replace: Annotated[
        bool,
        Option(
            "--replace", help="Overwrite stored results that differ.", rich_help_panel="Scoring"
        ),
    ] = False


@dataclass
class Resources:
    threads: Annotated[int | None, _resources("Default: all cores.")] = None
    memory_budget: Annotated[str | None, _resources("Such as 2GB. Default: 512MB.")] = None
    spill_dir: Annotated[Path | None, _resources("For temporary files.")] = None


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options of their own."""
    parameters = inspect.signature(command).parameters
    groups = {
        name: p.annotation
        for name, p in parameters.items()
        if p.annotation in (Reading, Scoring, Resources)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def flat(**values: Any) -> None:
        built = {
            name: group(**{field: values.pop(field) for field in fields[name]})
            for name, group in groups.items()
        }
        command(**values, **built)

    spread = [p for name, p in parameters.items() if name not in groups] + [
        p for group in fields.values() for p in group.values()
    ]
    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in spread])
    flat.__signature__ = signature  # type: ignore[attr-defined]
    flat.__annotations__ = {p.name: p.annotation for p in spread}
    return flat
