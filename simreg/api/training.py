"""A recipe from keywords and tables in memory."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from simreg.api.mending import announce, mending_recipe, with_outputs_of
from simreg.api.process import left_as_found
from simreg.api.result import FinishedRun
from simreg.bias.base import EDIT_KINDS
from simreg.data.formats.arrow import keep_table
from simreg.data.multi_label import read_any_labels
from simreg.data.reader import reading_once
from simreg.data.source import DataSource, InMemory, source_of
from simreg.data.word_list import GivenWords
from simreg.diagnosis.audit.recipe import as_written, holdout_share, is_development
from simreg.errors import InputError
from simreg.report import page
from simreg.runs.finished import Run
from simreg.runs.pipeline.run import Pipeline
from simreg.runs.recipes.load import validate_recipe
from simreg.support.ranks import world
from simreg.support.storage.layout import TABLES

_HOLDOUT, _UNLABELLED_HOLDOUT = 0.1, 0.4


@reading_once()
def debias(
    data: Any,
    eval: Any = None,
    *,
    output: str | os.PathLike[str],
    recipe: Mapping[str, Any] | None = None,
    columns: Mapping[str, Any] | None = None,
    labels: Sequence[str] | Mapping[Any, str] | None = None,
    max_length: int | None = None,
    words: Sequence[str] | str | os.PathLike[str] | None = None,
    swap: GivenWords | None = None,
    ignore: Sequence[str] | str | os.PathLike[str] | None = None,
    reuse: Sequence[str | os.PathLike[str]] | str | os.PathLike[str] = (),
    overwrite: bool = False,
    allow_code: bool = False,
    **keys: Any,
) -> FinishedRun:
    """Train a recipe, as `simreg train` does. Other keywords are its keys, such as `model` and `bias`.

    With `baseline=MODEL` and no bias, method or recipe, it mends that model as `simreg mend` does.

    Args:
        data: a DataFrame, a `datasets.Dataset` or a path; or a dict of reading settings with one as `path`.
        eval: one such source, or a dict of them by name. None takes the other splits that a `split` column
            names, or else holds out a tenth of the rows.
        output: the run's folder. It keeps a copy of each table that was given in memory.
        recipe: keys to start from, such as those of `find_shortcuts(data).recipe`.
        columns, labels: reading settings for every source that does not state its own.
        words, swap, ignore: for mending, each a list or a file: the shortcut's words, words that may stand in
            each other's place, and phrases that may be there or not. The last two need no labels.
    """
    folder = Path(output).expanduser()
    shared = {key: value for key, value in {"columns": columns, "labels": labels}.items() if value}
    is_mending = isinstance(keys.get("baseline"), str | os.PathLike) and not (
        recipe or keys.keys() & {"bias", "method"}
    )
    listed = listed_bias(words, swap, ignore)
    if listed:
        if not is_mending:
            raise InputError(
                "words=, swap= and ignore= go with baseline=MODEL, and no bias, method or recipe."
            )
        keys["bias"] = listed
    lenders = [Path(run) for run in ([reuse] if isinstance(reuse, str | os.PathLike) else reuse)]
    recipe = dict(recipe or {})
    planned = recipe.pop("data", {})
    reading = planned.get("train")
    if isinstance(reading, dict):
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
                sets = {}
            if not (is_mending or sets):
                sets = with_own_sets(source_of(train), sets)
            sources = {"train": train, "eval": sets, "max_length": max_length or planned.get("max_length")}
            entries = _plain(recipe | keys | {"data": sources, "output": folder})
            start = _prepared(entries, is_mending, lenders, overwrite, allow_code)
        except BaseException:
            _drop_new_tables(folder, found)
            raise
        return FinishedRun(start(), allow_code)


def listed_bias(
    words: GivenWords | None, swap: GivenWords | None, ignore: GivenWords | None
) -> dict[str, Any] | None:
    """The recipe's `bias` for the lists that a user gives to mend a model."""
    if words is not None:
        if (swap, ignore) != (None, None):
            raise InputError(
                "A shortcut's words need labels, and cannot go with words to swap or to ignore. Mend twice."
            )
        return {"kind": "words", "words": _as_list(words)}
    lists = {key: _as_list(each) for key, each in (("words", swap), ("phrases", ignore)) if each is not None}
    return {"kind": "ignore" if swap is None else "swaps"} | lists if lists else None


@reading_once()
def mend(entries: dict[str, Any], reuse: Sequence[Path], overwrite: bool, allow_code: bool) -> Run:
    """`entries` has a recipe's `baseline`, `data` and `output`, and whichever other keys the user chose."""
    return _prepared(entries, True, reuse, overwrite, allow_code)()


def finish(pipeline: Pipeline, overwrite: bool, allow_code: bool, recipe_text: str | None = None) -> Run:
    """Train what is left to train, and write the quick report."""
    run = pipeline.run(overwrite, recipe_text)
    pipeline.explain_unused([each.root for each in pipeline.runner.lenders])
    if world.rank() == 0:
        page.write_quick_report(run, allow_code)
    return run


def with_own_sets(train: DataSource, given: Mapping[str, Any], need_labels: bool = True) -> dict[str, Any]:
    """The given sets, with a development set first, for which no test set may stand in.

    It is a split of the table, or else held out. Where none are given, the other splits are scored too.
    """
    development = next(filter(is_development, given), None)
    if development:
        return {development: given[development], **given}
    examples = read_any_labels(train, default_split="train", need_labels=need_labels)
    splits = {
        name.replace("/", "-"): as_written(train.model_copy(update={"split": name}))
        for name in examples.splits
        if name != examples.split
    }
    development = next(filter(is_development, splits), None)
    share = (holdout_share(examples) or _HOLDOUT) if need_labels else _UNLABELLED_HOLDOUT
    first = splits.pop(development) if development else {"holdout": share}
    return {"dev": first, **(given or splits)}


def _prepared(
    entries: dict[str, Any], is_mending: bool, reuse: Sequence[Path], overwrite: bool, allow_code: bool
) -> Callable[[], Run]:
    """Refuses what it can before anything is written, and returns the function that trains."""
    if is_mending:
        data, bias = entries["data"], entries.get("bias")
        edits = isinstance(bias, dict) and bias.get("kind") in EDIT_KINDS
        sets = data["eval"] if isinstance(data["eval"], dict) else {"dev": data["eval"]}
        train = data["train"] if edits else with_outputs_of(entries["baseline"], data["train"], allow_code)
        sets = with_own_sets(source_of(train), sets, need_labels=not edits)
        entries = entries | {"data": data | {"train": train, "eval": sets}}
        entries = mending_recipe(entries, allow_code)
    pipeline = Pipeline.checked(validate_recipe(entries, allow_code=allow_code), reuse, allow_code)
    if not pipeline.folder.is_finished(pipeline.recipe, pipeline.record, overwrite) and is_mending:
        announce(pipeline)
    text = yaml.safe_dump(entries, sort_keys=False, allow_unicode=True) if is_mending else None
    return partial(finish, pipeline, overwrite, allow_code, text)


def _with_path(name: str, source: Any, path: str) -> Any:
    """An audit's recipe gives no path for a table in memory."""
    if not isinstance(source, dict) or not source.keys().isdisjoint({"path", "holdout"}):
        return source
    if "split" not in source and name != "train":
        raise InputError(f"The recipe's evaluation set '{name}' was in memory. Pass it again, with eval=.")
    return source | {"path": path}


def _as_list(words: GivenWords) -> Any:
    if isinstance(words, str | os.PathLike):
        return words
    return [
        str(each) if isinstance(each, str) or not isinstance(each, Iterable) else [*map(str, each)]
        for each in words
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _drop_new_tables(folder: Path, earlier: set[Path] | None) -> None:
    """A refused call leaves nothing behind."""
    for table in set(folder.glob(f"{TABLES}/*")) - (earlier or set()):
        shutil.rmtree(table, ignore_errors=True)
    with suppress(OSError):
        (folder / TABLES).rmdir()
        if earlier is None:
            folder.rmdir()
