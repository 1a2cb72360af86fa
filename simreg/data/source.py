"""Where a data set is, and what the file itself cannot say about how to read it."""

import io
import os
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    field_validator,
    model_validator,
)

from simreg.data.names import category_name, column_key, label_key
from simreg.errors import InputError


class Columns(BaseModel):
    """Which column plays which role. None looks for a usual name; an empty value means no such column."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    first: str | None = None
    second: str | None = None
    # Several are the outputs of a multi-label model, each a column of 0 and 1.
    label: str | tuple[str, ...] | None = None
    weight: str | None = None
    groups: tuple[str, ...] | None = None

    @field_validator("label")
    @classmethod
    def _know_outputs(cls, value: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
        if not isinstance(value, tuple):
            return value
        if not (value and all(value)) or len({*map(column_key, value)}) < len(value):
            raise ValueError("a list of label columns must name each one once")
        return value if len(value) > 1 else value[0]

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.label if isinstance(self.label, tuple) else ()

    @property
    def first_label(self) -> str | None:
        return self.label[0] if isinstance(self.label, tuple) else self.label

    @field_validator("groups", mode="before")
    @classmethod
    def _accept_one_group(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


class DataSource(BaseModel):
    """The value of `data.train` and of each `data.eval.NAME` in a recipe."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    path: str = Field(min_length=1)
    columns: Columns = Columns()
    labels: list[str] | dict[str, str] | None = None
    split: str | None = None
    config: str | None = None
    revision: str | None = None
    encoding: str | None = None
    quoting: Literal["csv", "none"] | None = None
    header: bool = True
    sheet: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @field_validator("labels", mode="before")
    @classmethod
    def _spell_labels(cls, value: Any) -> Any:
        if isinstance(value, dict):
            renames = {category_name(old): _class_name(new) for old, new in value.items()}
            _refuse_repeats([category_name(old) for old in value])
            return renames
        if isinstance(value, list | tuple):
            names = [_class_name(name) for name in value]
            _refuse_repeats(names)
            return names
        if value is not None:
            raise ValueError("give a list such as [negative, positive] or a mapping such as {0: negative}")
        return None

    def with_columns(self, **roles: Any) -> Self:
        return self.model_copy(update={"columns": self.columns.model_copy(update=roles)})

    @field_validator("encoding")
    @classmethod
    def _know_encoding(cls, value: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=value or "utf-8")
        except LookupError:
            raise ValueError(f"'{value}' is not a text encoding; usual ones are cp1252 and utf-16") from None
        return value


class InMemory(DataSource):
    """A pandas DataFrame, or a Dataset or DatasetDict of `datasets`. `path` is what messages call it."""

    rows: Any = Field(exclude=True, repr=False)


class Holdout(BaseModel):
    """An evaluation set that is this share of the training rows."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    holdout: float = Field(gt=0, lt=1)
    # Not the training seed, so that runs on several seeds are scored on the same rows.
    seed: int = Field(0, ge=0)


EvalSource = Annotated[
    Annotated[Holdout, Tag("<holdout>")] | Annotated[DataSource, Tag("<source>")],
    Discriminator(
        lambda value: (
            "<holdout>"
            if isinstance(value, Holdout) or (isinstance(value, dict) and "holdout" in value)
            else "<source>"
        )
    ),
]


def source_of(data: Any, **settings: Any) -> DataSource:
    """`data` is a path, a table in memory, or a recipe's mapping whose `path` is either."""
    if isinstance(data, DataSource):
        data = {**dict(data), "path": getattr(data, "rows", data.path)}
        data.pop("rows", None)
    # A DatasetDict is a dict too.
    settings = (dict(data) if type(data) is dict else {"path": data}) | settings
    place = settings.get("path", "")
    in_memory = not isinstance(place, str | os.PathLike)
    settings |= (
        {"path": f"the {type(place).__name__}", "rows": place} if in_memory else {"path": os.fspath(place)}
    )
    try:
        return (InMemory if in_memory else DataSource).model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        key, cause = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{settings['path'] or 'The data'}: {key}: {cause}.") from None


def _class_name(value: object) -> str:
    if isinstance(value, list | dict) or not (name := category_name(value)):
        raise ValueError(f"{value!r} is not a name for a label")
    return name


def _refuse_repeats(names: list[str]) -> None:
    if len({label_key(name) for name in names}) < len(names):
        raise ValueError("a label is listed twice; to merge classes, write a mapping such as {1: a, 2: a}")


def how_to_set(recipe_line: str, flags: str) -> str:
    """The two ways to give one setting, for the end of a message."""
    return f"`{recipe_line}` in a recipe, or `{flags}`"


_HUB_SETTINGS: dict[str, dict[str, Any]] = {
    # Its main branch holds only a loading script, which `datasets` no longer runs.
    "jhu-cogsci/hans": {"revision": "refs/convert/parquet"},
    # Its `premise` is the claim, and its `hypothesis` the evidence.
    "pietrolesci/nli_fever": {
        "columns": {"first": "hypothesis", "second": "premise"},
        "labels": {"0": "SUPPORTS", "1": "NOT ENOUGH INFO", "2": "REFUTES"},
    },
}


def with_hub_defaults(source: DataSource) -> DataSource:
    """Whatever the user has set wins."""
    defaults = _HUB_SETTINGS.get(source.path)
    if defaults is None:
        return source
    given = source.model_dump(exclude_defaults=True)
    names_texts = source.columns.first or source.columns.second
    columns = {**({} if names_texts else defaults.get("columns", {})), **given.get("columns", {})}
    return DataSource.model_validate({**defaults, **given, "columns": Columns(**columns)})
