"""A recipe from keywords and tables in memory."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from simreg.api.process import left_as_found
from simreg.api.result import FinishedRun
from simreg.audit.recipe import is_development
from simreg.data.kept import keep_table
from simreg.data.reader import read_examples
from simreg.data.source import InMemory, source_of
from simreg.errors import InputError
from simreg.pipeline.finished import Run
from simreg.pipeline.run import Pipeline
from simreg.ranks import world
from simreg.recipes.load import validate_recipe
from simreg.report import quick
from simreg.storage.files import remove
from simreg.storage.layout import TABLES

_HOLDOUT = 0.1


def debias(
    data: Any,
    eval: Any = None,
    *,
    output: str | os.PathLike[str],
    recipe: Mapping[str, Any] | None = None,
    columns: Mapping[str, Any] | None = None,
    labels: Sequence[str] | Mapping[Any, str] | None = None,
    max_length: int | None = None,
    reuse: Sequence[str | os.PathLike[str]] = (),
    overwrite: bool = False,
    allow_code: bool = False,
    **keys: Any,
) -> FinishedRun:
    """Train a recipe, as `simreg train` does. Other keywords are its keys, such as `model` and `bias`.

    Args:
        data: a DataFrame, a `datasets.Dataset` or a path; or a dict of reading settings with one as `path`.
        eval: one such source, or a dict of them by name. None takes the other splits that a `split` column
            names, or else holds out a tenth of the rows.
        output: the run's folder. It keeps a copy of each table that was given in memory.
        recipe: keys to start from, such as those of `find_shortcuts(data).recipe`.
        columns, labels: reading settings for every source that does not state its own.
    """
    folder = Path(output).expanduser()
    shared = {key: value for key, value in {"columns": columns, "labels": labels}.items() if value}
    recipe = dict(recipe or {})
    planned = recipe.pop("data", {})
    if isinstance(reading := planned.get("train"), dict):
        shared = {key: reading[key] for key in ("columns", "labels") if key in reading} | shared
    found = set(folder.glob(f"{TABLES}/*")) if folder.exists() else None

    def entry(source: Any) -> dict[str, Any]:
        if type(source) is dict and "holdout" in source:
            return source
        read = source_of(shared | source if type(source) is dict else shared | {"path": source})
        path = keep_table(read, folder / TABLES) if isinstance(read, InMemory) else read.path
        return read.model_dump(mode="json", exclude_defaults=True) | {"path": str(path)}

    with left_as_found():
        try:
            train = (reading if isinstance(reading, dict) else {}) | entry(data)
            if eval is not None:
                is_one = type(eval) is not dict or not eval.keys().isdisjoint({"path", "holdout"})
                sets = {name: entry(each) for name, each in ({"dev": eval} if is_one else eval).items()}
            elif "eval" in planned:
                sets = {name: _with_path(name, each, train["path"]) for name, each in planned["eval"].items()}
            else:
                sets = _own_sets(train)
            sources = {"train": train, "eval": sets, "max_length": max_length or planned.get("max_length")}
            entries = _plain(recipe | keys | {"data": sources, "output": folder})
            checked = validate_recipe(entries, allow_code=allow_code)
            pipeline = Pipeline.checked(checked, [Path(run) for run in reuse], allow_code)
            pipeline.folder.is_finished(pipeline.recipe, pipeline.inputs, overwrite)
        except BaseException:
            _drop_new_tables(folder, found)
            raise
        return FinishedRun(finish(pipeline, overwrite, allow_code), allow_code)


def finish(pipeline: Pipeline, overwrite: bool, allow_code: bool) -> Run:
    """Train what is left to train, and write the quick report."""
    run = pipeline.run(overwrite)
    if world.rank() == 0:
        quick.write_quick_report(run.folder, allow_code)
    return run


def _own_sets(train: dict[str, Any]) -> dict[str, Any]:
    """The table's other splits. Settings are chosen on `dev`, which a test split must not stand in for."""
    examples = read_examples(source_of(train), default_split="train")
    others = [name for name in examples.splits if name != examples.split]
    development = next(filter(is_development, others), None)
    sets = {name.replace("/", "-"): train | {"split": name} for name in others if name != development}
    return {"dev": train | {"split": development} if development else {"holdout": _HOLDOUT}} | sets


def _with_path(name: str, source: Any, path: str) -> Any:
    """An audit's recipe gives no path for a table in memory."""
    if not isinstance(source, dict) or not source.keys().isdisjoint({"path", "holdout"}):
        return source
    if "split" not in source and name != "train":
        raise InputError(f"The recipe's evaluation set '{name}' was in memory. Pass it again, with eval=.")
    return source | {"path": path}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _drop_new_tables(folder: Path, earlier: set[Path] | None) -> None:
    """A refused call leaves nothing behind."""
    for table in set(folder.glob(f"{TABLES}/*")) - (earlier or set()):
        remove(table)
    with suppress(OSError):
        (folder / TABLES).rmdir()
        if earlier is None:
            folder.rmdir()
