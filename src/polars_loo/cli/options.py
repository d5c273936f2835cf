"""The command's arguments and options, and their Python counterparts."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

Options = dict[str, Any]
"""The options of one section that were given, under their names in Python."""
PATH = click.Path(path_type=Path, readable=False)


def _number_or_word(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def _axes(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _option(flag: str, text: str, metavar: str | None = None, **more: Any) -> click.Option:
    return click.Option([flag], help=text, metavar=metavar, **more)


SECTIONS = {
    "reading": [
        _option("--var", "The log-likelihood variable; repeat for several.", "NAME", multiple=True),
        _option("--obs", "The key column; repeat for several.", "NAME", multiple=True),
        _option("--model", "The column that names the model.", "NAME"),
        _option("--chain", "The column that numbers the chain.", "NAME"),
        _option("--draw", "The column that numbers the draw.", "NAME"),
        _option("--log-lik", "The column with the log-likelihood.", "NAME"),
        _option("--y-rep", "The variable with the predictive draws.", "NAME"),
        _option("--y-mean", "The variable with the draws of the expected response.", "NAME"),
        _option("--dims", "The axes of an array, such as draw,obs.", "AXES", type=_axes),
        _option("--n-chains", "Chains end to end, where they have no labels.", type=int),
        _option("--on-nan", "'drop' leaves out observations with a NaN.", "drop"),
        _option("--on-truncated", "'keep' allows a cut file, or unequal chains.", "keep"),
    ],
    "scoring": [
        _option("--r-eff", "The draws' relative efficiency.", "auto|NUMBER", type=_number_or_word),
        _option("--data", "A Parquet or CSV file with a row per observation.", type=PATH),
        _option("--group", "Leave out a group at a time, by this column.", "NAME", multiple=True),
        _option("--y", "The column with the response as modelled.", "NAME"),
    ],
    "keeping": [
        _option("--store", "Keep results in this folder, and reuse them.", type=PATH),
        _option("--replace", "Overwrite stored results that differ.", is_flag=True),
    ],
    "resources": [
        _option("--threads", "Default: all cores.", type=int),
        _option("--memory-budget", "Such as 2GB. Default: 512MB.", "SIZE"),
        _option("--spill-dir", "For temporary files.", type=PATH),
    ],
}

sources = click.argument("sources", nargs=-1)
baseline = click.option(
    "--baseline", metavar="MODEL", help="The model to take differences from. Default: the best."
)
cluster = click.option(
    "--cluster", metavar="NAME", multiple=True, help="Allow for dependence within these groups."
)
counts = click.option(
    "--counts", metavar="NAME", help="The column that counts the observations of each row."
)
output_format = click.option(
    "--format",
    "-f",
    "output",
    type=click.Choice(["table", "csv", "json", "markdown"]),
    default="table",
    help="How to print the result.",
)


def output_file(text: str, **more: Any) -> Any:
    return click.option("--output", "-o", "save", type=PATH, help=text, **more)


def _given(options: list[click.Option], values: Options) -> Options:
    given = {name: values.pop(name) for name in (str(option.name) for option in options)}
    if len(given.get("var") or ()) == 1:  # A list, even of one, would put `variable` in the key.
        (given["var"],) = given["var"]
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in given.items()
        if value is not None and value != ()
    }


class Command(click.Command):
    """A command whose function takes each of its `sections` of options as one dict."""

    def __init__(
        self, name: str, callback: Callable[..., None], sections: list[str], **more: Any
    ) -> None:
        @wraps(callback)
        def gathered(**values: Any) -> None:
            grouped = {section: _given(SECTIONS[section], values) for section in sections}
            callback(**values, **grouped)

        super().__init__(name, callback=gathered, **more)
        self._sections = sections
        self.params += [option for section in sections for option in SECTIONS[section]]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: Options = {name.title(): SECTIONS[name] for name in self._sections}
        shared = [option for options in sections.values() for option in options]
        own = [option for option in self.get_params(ctx) if option not in shared]
        own = [option for option in own if isinstance(option, click.Option)]
        for title, options in {"Options": own, **sections}.items():
            with formatter.section(title):
                formatter.write_dl([row for o in options if (row := o.get_help_record(ctx))])
