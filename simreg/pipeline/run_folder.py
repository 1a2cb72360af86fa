"""A run's folder: who may write to it, and whether it already holds this recipe's work."""

import fcntl
import platform
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from simreg.console import say
from simreg.errors import InputError
from simreg.pipeline.format_1 import as_begun
from simreg.ranks import world
from simreg.ranks.signals import stopping_at_once
from simreg.recipes.load import validate_recipe
from simreg.recipes.schema import Recipe
from simreg.settings import Precision, flatten
from simreg.stages.trained import is_whole
from simreg.storage.files import clear_leftovers, read_json, remove, replacing, write_json
from simreg.storage.layout import (
    CANDIDATES,
    CURVE_FILE,
    FORMAT,
    HISTOGRAM_FILE,
    LOCK_FILE,
    METRICS_FILE,
    NOTES,
    READABLE_FORMATS,
    RECIPE_FILE,
    REPORT_FILE,
    RUN_FILE,
    SPLIT_FILE,
    STAGE_FILE,
    TABLES,
    VERDICT_FILE,
    VERSION,
    WORK,
    stage_folder,
)
from simreg.training.ds_config import default_precision

_PACKAGES = ("torch", "transformers", "deepspeed", "datasets")


class RunFolder(ExitStack):
    """Holds the folder's lock until it is closed. The system lifts the lock when a process dies."""

    def __init__(self, path: Path, allow_code: bool = False) -> None:
        super().__init__()
        self.path, self._allow_code = path, allow_code
        self.format = FORMAT
        self.default_precision: Precision = "fp32"

    def __enter__(self) -> Self:
        self.enter_context(stopping_at_once())
        return self

    @property
    def record(self) -> dict[str, Any] | None:
        return read_run(self.path) if (self.path / RUN_FILE).is_file() else None

    def settle_precision(self, records: Sequence[Mapping[str, Any]], width: int) -> None:
        """That of the run begun here, on any device; or else of one that lends stages; or the device's."""
        stored = [each.get("default_precision", "fp32") for each in records]
        self.default_precision = stored[0] if stored else world.on_first(lambda: default_precision(width))

    def trained_on(self, recipe: Recipe) -> str | None:
        """The fingerprint of the training set, if this recipe began here in an earlier format."""
        if (record := self.record) is None or record["format"] > 1:
            return None
        is_same = not self.changes(record, as_begun(recipe, record["recipe"]), {})
        return record["inputs"]["data.train"] if is_same else None

    def recipe_to_follow(self, recipe: Recipe, inputs: Mapping[str, str]) -> Recipe:
        """The recipe itself, unless the folder holds it under the defaults of an earlier format."""
        record = world.on_first(lambda: self.record)
        if record is None or record["format"] > 1:
            return recipe
        if self.changes(record, earlier := as_begun(recipe, record["recipe"]), inputs):
            return recipe
        self.format = record["format"]
        return earlier

    def is_finished(self, recipe: Recipe, inputs: Mapping[str, str], overwrite: bool) -> bool:
        """Refuses a folder that holds something else."""
        if (record := self.record) is None:
            if self.path.is_file() or any(self.path.glob("[!.]*")):
                raise InputError(
                    f"{self.path} exists and is not a run's folder. Choose another with output=FOLDER."
                )
            return False
        if (changes := self.changes(record, recipe, inputs)) and not overwrite:
            raise InputError(
                f"{self.path} holds another run. It differs in: {'; '.join(changes)}. "
                "Choose a new folder with output=FOLDER, or pass --overwrite to replace it."
            )
        return not changes and has_metrics(self.path) and is_whole(stage_folder(self.path, "main"))

    def claim(
        self, recipe: Recipe, inputs: Mapping[str, str], overwrite: bool, text: str | None = None
    ) -> bool:
        """Lock the folder for this recipe. Returns whether it has finished there."""
        self.is_finished(recipe, inputs, overwrite=True)
        self._lock()
        if self.is_finished(recipe, inputs, overwrite):
            return True
        if (
            (record := self.record)
            and (self.path / METRICS_FILE).exists()
            and not self.changes(record, recipe, inputs)
        ):
            say(f"warning: the model or the scores in {self.path} are damaged or gone, and are made again.")
        clear_leftovers(self.path)
        for name in (METRICS_FILE, VERDICT_FILE, CURVE_FILE, SPLIT_FILE, HISTOGRAM_FILE, REPORT_FILE):
            (self.path / name).unlink(missing_ok=True)
        versions = {"python": platform.python_version(), "simreg": VERSION}
        versions |= {name: version(name) for name in _PACKAGES}
        record = {
            "format": self.format,
            "recipe": recipe.model_dump(mode="json"),
            "inputs": inputs,
            "default_precision": self.default_precision,
            # An earlier format's stages are known by the versions that it began with.
            "versions": versions if self.format == FORMAT else read_run(self.path)["versions"],
        }
        write_json(self.path / RUN_FILE, record)
        if text:
            with replacing(self.path / RECIPE_FILE) as file:
                file.write(text)
        return False

    def finish(self, metrics: Any, kept: list[Path]) -> None:
        """Drop the stages of an overwritten recipe that this one has no use for."""
        for stage_file in self.path.glob(f"*/{NOTES}/{STAGE_FILE}"):
            if stage_file.parents[1] not in kept:
                remove(stage_file.parents[1])
        for folder in [
            *self.path.glob(f"{CANDIDATES}/*/*"),
            *self.path.glob(f"{CANDIDATES}/*"),
            self.path / CANDIDATES,
        ]:
            if not any(each.is_relative_to(folder) for each in kept):
                remove(folder)
        remove(self.path / WORK)
        write_json(self.path / METRICS_FILE, metrics)

    def _lock(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = self.enter_context((self.path / LOCK_FILE).open("a"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another run is using {self.path}. Wait for it, or choose output=FOLDER."
            ) from None

    def changes(self, record: Mapping[str, Any], recipe: Recipe, inputs: Mapping[str, str]) -> list[str]:
        stored = validate_recipe(record["recipe"], allow_code=self._allow_code)
        old, new = (dict(flatten(each.model_dump(mode="json"))) for each in (stored, recipe))
        keys = [key for key in old | new if old.get(key) != new.get(key)]
        # Format 1 kept no digest of the models.
        return [f"{key} ({old.get(key)} there, {new.get(key)} now)" for key in keys] or [
            f"the content of {name}"
            for name, digest in inputs.items()
            if record["inputs"].get(name, digest) != digest
        ]


def read_run(folder: Path) -> dict[str, Any]:
    if not (folder / RUN_FILE).is_file():
        raise InputError(f"{folder} is not a run's folder: it has no {RUN_FILE}.")
    record = read_json(folder / RUN_FILE)
    if record.get("format") not in READABLE_FORMATS:
        raise InputError(
            f"{folder} has format {record.get('format')}, and this SimReg reads up to format {FORMAT}. "
            "Upgrade SimReg."
        )
    data = record["recipe"]["data"]
    for source in (data["train"], *data["eval"].values()):
        # The run's own copy of a table moves with its folder.
        _, is_copy, name = source.get("path", "").rpartition(f"/{TABLES}/")
        if is_copy and (moved := folder.resolve() / TABLES / name).exists():
            source["path"] = str(moved)
    return record


def has_metrics(folder: Path) -> bool:
    try:
        return bool(read_json(folder / METRICS_FILE)["main"])
    except (OSError, InputError, KeyError, TypeError):
        return False
