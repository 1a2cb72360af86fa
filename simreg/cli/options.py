"""Arguments that several commands take, and how a typed function becomes a command."""

import inspect
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from simreg.errors import InputError

if TYPE_CHECKING:
    from simreg.data.source import DataSource


def finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise BadParameter(f"{value} is not a number.")
    return value


Model = Annotated[str, Argument(help="A classifier's folder or Hub name.", show_default=False)]
Data = Annotated[str, Argument(help="A file, a saved data set or a Hub id.", show_default=False)]
Texts = Annotated[
    str, Argument(help="A file, a saved data set or a Hub id. It needs no labels.", show_default=False)
]
AllowCode = Annotated[
    bool,
    Option(
        "--allow-code", help="Let a recipe import Python, and a model bring custom code or pickled weights."
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON in place of the tables.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
FailOn = Annotated[
    Literal["unclear", "hurt", "collapsed"] | None,
    Option(help="Exit with 1 on this outcome or a worse one, and with 2 where the rows are too few to tell."),
]
Ignore = Annotated[
    list[str] | None,
    Option(
        metavar="PHRASES",
        help="Phrases that must not change the answer: A,B or a file of them. May be repeated.",
    ),
]
MaxLoss = Annotated[
    float | None,
    Option(
        metavar="POINTS",
        min=0,
        max=100,
        callback=finite,
        help="The most accuracy that it may cost.",
        show_default="1.5",
    ),
]
Reduce = Annotated[
    Literal["false-positives", "false-negatives"] | None, Option(help="The error that does the harm.")
]
Quoting = Literal["csv", "none"] | None
_reading = partial(
    Option, metavar="NAME", rich_help_panel="Reading the data. The usual files need none of these"
)


@dataclass(frozen=True)
class Reading:
    """The keys of a recipe's data source. A command with such a parameter has them as flags."""

    first_column: Annotated[str | None, _reading(help="The premise or evidence, or the only text.")] = None
    second_column: Annotated[str | None, _reading(help="The hypothesis or claim.")] = None
    label_column: Annotated[str | None, _reading(help="The label.")] = None
    weight_column: Annotated[str | None, _reading(help="Each row's weight in training.")] = None
    group_column: Annotated[
        list[str] | None, _reading(help="A column to report accuracy by. May be repeated.")
    ] = None
    labels: Annotated[
        str | None, _reading(metavar="A,B", help="The names of labels 0, 1, ..., or OLD=NEW,OLD=NEW.")
    ] = None
    split: Annotated[
        str | None, _reading(help="The split of a data set, or a value of its `split` column.")
    ] = None
    sheet: Annotated[str | None, _reading(help="The sheet of an Excel workbook.")] = None
    no_header: Annotated[
        bool,
        Option(
            "--no-header",
            help="The first line is data, and the columns are 1, 2, ...",
            rich_help_panel=_reading.keywords["rich_help_panel"],
        ),
    ] = False
    config: Annotated[str | None, _reading(help="The configuration of a Hub data set.")] = None
    revision: Annotated[str | None, _reading(help="The revision of a Hub data set.")] = None
    encoding: Annotated[str | None, _reading(help="The encoding of a text file.", show_default="UTF-8")] = (
        None
    )
    quoting: Annotated[Quoting, _reading(metavar=None, help="Whether quotes enclose cells, or are text.")] = (
        None
    )

    def source(self, path: str) -> "DataSource":
        """`path` may also be a source as a recipe writes it, such as `{path: dev.csv, labels: [a, b]}`."""
        from simreg.data.source import source_of

        is_mapping = path.startswith("{") and not os.path.exists(path)
        settings: dict[str, Any] = _mapping(path) if is_mapping else {"path": path}
        flags = {name: value for name, value in vars(self).items() if value is not None}
        columns = {
            name.removesuffix("_column"): flags.pop(name) for name in [*flags] if name.endswith("_column")
        }
        if "group" in columns:
            columns["groups"] = columns.pop("group")
        if flags.pop("no_header"):
            flags["header"] = False
        if self.labels is not None:
            flags["labels"] = _labels(self.labels)
        if columns and isinstance(given := settings.get("columns", {}), dict):
            settings["columns"] = given | columns
        return source_of(settings | flags)


def as_command(function: Callable[..., Any], keep: Callable[[partial], None]) -> Callable[..., None]:
    """For Typer to call. It only keeps the call, so that what the command raises is ours to report."""
    own, flags = (dict(inspect.signature(each).parameters) for each in (function, Reading))
    flags = flags if own.pop("reading", None) else {}

    @wraps(function)
    def command(**arguments: Any) -> None:
        reading = {"reading": Reading(**{name: arguments.pop(name) for name in flags})} if flags else {}
        keep(partial(function, **arguments, **reading))

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (own | flags).values()]
    command.__dict__["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def words_from(text: str | None) -> list[str] | str | None:
    """The words of a flag, or the name of their file."""
    from simreg.data.word_list import names_a_file

    return text if text is None or names_a_file(text) else text.split(",")


def phrases_from(flags: Sequence[str] | None) -> list[str] | str | None:
    from simreg.data.word_list import read_words

    if not flags or len(flags) == 1:
        return words_from(flags[0] if flags else None)
    return [phrase for each in flags for phrase in read_words(words_from(each) or [])]


def integers(text: str, flag: str, least: int | None = None) -> list[int]:
    try:
        numbers = list(dict.fromkeys(int(word) for word in text.split(",")))
    except ValueError:
        raise InputError(f"{flag}: '{text}' is not a list of whole numbers such as 1,2.") from None
    if least is not None and min(numbers) < least:
        raise InputError(f"{flag} cannot be less than {least}.")
    return numbers


def _mapping(text: str) -> dict[str, Any]:
    import yaml

    try:
        # Every value stays text, so that a class may be called `no`.
        return dict(yaml.load(text, yaml.BaseLoader))
    except (yaml.YAMLError, ValueError):
        raise InputError(f"Cannot read {text}. Write it as {{path: dev.csv, labels: [a, b]}}.") from None


def _labels(text: str) -> list[str] | dict[str, str]:
    items = text.split(",")
    renames = [item.partition("=") for item in items if "=" in item]
    if not renames:
        return items
    if len({old.strip() for old, _, _ in renames}) < len(items):
        raise InputError(
            f"--labels {text}: give names in order (A,B), or one OLD=NEW for each label to rename."
        )
    return {old: new for old, _, new in renames}
