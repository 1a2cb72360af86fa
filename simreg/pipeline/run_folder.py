"""A run's folder: who may write to it, and whether it already holds this recipe's work."""

import fcntl
import platform
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from simreg.errors import InputError
from simreg.pipeline.format_1 import as_begun
from simreg.ranks import world
from simreg.ranks.signals import stopping_at_once
from simreg.recipes.load import validate_recipe
from simreg.recipes.schema import Recipe
from simreg.settings import Precision
from simreg.storage.files import read_json, remove, write_json
from simreg.storage.layout import (
    CURVE_FILE,
    FORMAT,
    HISTOGRAM_FILE,
    LOCK_FILE,
    METRICS_FILE,
    NOTES,
    READABLE_FORMATS,
    REPORT_FILE,
    RUN_FILE,
    SPLIT_FILE,
    STAGE_FILE,
    VERDICT_FILE,
    WORK,
)

_PACKAGES = ("simreg", "torch", "transformers", "deepspeed", "datasets")
# These leave each step's gradient as it is, so a run may go on under other values.
_FREE_KEYS = ("output", "train.save_steps", "train.token_budget", "train.on_collapse")


class RunFolder(ExitStack):
    """Holds the folder's lock until it is closed. The system lifts the lock when a process dies."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._format = FORMAT

    def __enter__(self) -> Self:
        self.enter_context(stopping_at_once())
        return self

    def recipe_to_follow(self, recipe: Recipe, inputs: Mapping[str, str], allow_code: bool) -> Recipe:
        """The recipe itself, unless the folder holds it under the defaults of an earlier format."""
        record = world.on_first(lambda: read_run(self.path) if (self.path / RUN_FILE).is_file() else None)
        if record is None or record["format"] == FORMAT:
            return recipe
        earlier = as_begun(recipe, record["recipe"])
        if _changes(record, earlier, inputs, allow_code):
            return recipe
        self._format = record["format"]
        return earlier

    def claim(self, recipe: Recipe, inputs: Mapping[str, str], overwrite: bool, allow_code: bool) -> Any:
        """Lock the folder for this recipe. Returns its metrics if it has finished there, else None."""
        self._lock()
        if (self.path / RUN_FILE).exists():
            changes = _changes(read_run(self.path), recipe, inputs, allow_code)
            if not changes and (self.path / METRICS_FILE).exists():
                return read_json(self.path / METRICS_FILE)
            if changes and not overwrite:
                raise InputError(
                    f"{self.path} holds another run. It differs in: {'; '.join(changes)}. "
                    "Choose a new folder with output=FOLDER, or pass --overwrite to replace it."
                )
            for name in (METRICS_FILE, VERDICT_FILE, CURVE_FILE, SPLIT_FILE, HISTOGRAM_FILE, REPORT_FILE):
                (self.path / name).unlink(missing_ok=True)
        versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
        record = {
            "format": self._format,
            "recipe": recipe.model_dump(mode="json"),
            "inputs": inputs,
            "default_precision": default_precision(self.path),
            "versions": versions,
        }
        write_json(self.path / RUN_FILE, record)
        return None

    def finish(self, metrics: Any, kept: list[Path]) -> None:
        """Drop the stages of an overwritten recipe that this one has no use for."""
        for stage_file in self.path.glob(f"*/{NOTES}/{STAGE_FILE}"):
            if stage_file.parents[1] not in kept:
                remove(stage_file.parents[1])
        remove(self.path / WORK)
        write_json(self.path / METRICS_FILE, metrics)

    def _lock(self) -> None:
        is_taken = self.path.is_file() or any(self.path.glob("[!.]*"))
        if is_taken and not (self.path / RUN_FILE).exists():
            raise InputError(
                f"{self.path} exists and is not a run's folder. Choose another with output=FOLDER."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        lock = self.enter_context((self.path / LOCK_FILE).open("a"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another run is using {self.path}. Wait for it, or choose output=FOLDER."
            ) from None


def read_run(folder: Path) -> dict[str, Any]:
    if not (folder / RUN_FILE).is_file():
        raise InputError(f"{folder} is not a run's folder: it has no {RUN_FILE}.")
    record = read_json(folder / RUN_FILE)
    if record.get("format") not in READABLE_FORMATS:
        raise InputError(
            f"{folder} has format {record.get('format')}, and this SimReg reads up to format {FORMAT}. "
            "Upgrade SimReg."
        )
    return record


def default_precision(folder: Path) -> Precision:
    """The device's, unless a run has begun in the folder: it goes on as it began, on any device."""
    if (folder / RUN_FILE).is_file():
        return read_run(folder).get("default_precision", "fp32")
    return "bf16" if world.gpu_has_bf16() else "fp32"


def _changes(
    record: Mapping[str, Any], recipe: Recipe, inputs: Mapping[str, str], allow_code: bool
) -> list[str]:
    stored = validate_recipe(record["recipe"], allow_code=allow_code).model_dump(mode="json")
    return list(_differences(stored, recipe.model_dump(mode="json"))) or [
        f"the content of {name}" for name, digest in inputs.items() if record["inputs"].get(name) != digest
    ]


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif old != new and not any(f".{key}".endswith(f".{free}") for free in _FREE_KEYS):
        yield f"{key} ({old} there, {new} now)"
