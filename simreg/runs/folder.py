"""A run's folder: who may write to it, and whether it already holds this recipe's work."""

import fcntl
import platform
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from simreg.errors import InputError
from simreg.models.adapter import CONFIG_FILE
from simreg.runs import migration
from simreg.runs.recipes.load import validate_recipe
from simreg.runs.recipes.schema import Recipe
from simreg.support.console import say
from simreg.support.ranks.signals import stopping_at_once
from simreg.support.settings import flatten
from simreg.support.storage import layout
from simreg.support.storage.files import read_json
from simreg.support.storage.own_files import OwnFiles
from simreg.training.stages.trained import is_whole

_PACKAGES = ("torch", "transformers", "deepspeed", "datasets")
_RESULTS = (
    layout.METRICS_FILE,
    layout.VERDICT_FILE,
    layout.REPORT_FILE,
    layout.SPLIT_FILE,
    layout.HISTOGRAM_FILE,
)
# Every model's folder gets these.
_MODEL_FILES = (
    "config.json",
    "model.safetensors",
    "tokenizer_config.json",
    f"{layout.NOTES}/{layout.LOG_FILE}",
)
# These change how much of a repair is kept, and no stage's training.
_KEYS_OF_THE_CHOICE = {"max_loss", "metric", "reduce", "false_positive_rate", "positive"}


class RunFolder(ExitStack):
    """Holds the folder's lock until it is closed. The system lifts the lock when a process dies."""

    def __init__(self, path: Path, allow_code: bool = False) -> None:
        super().__init__()
        self.path, self._allow_code = path, allow_code

    def __enter__(self) -> Self:
        self.enter_context(stopping_at_once())
        return self

    @property
    def record(self) -> dict[str, Any] | None:
        return read_run(self.path) if (self.path / layout.RUN_FILE).is_file() else None

    def recipe_to_follow(self, recipe: Recipe) -> Recipe:
        """The recipe itself, unless the folder holds it under the defaults of an earlier format."""
        record = self.record
        if record is None:
            return recipe
        earlier = migration.as_begun(recipe, record, self._allow_code)
        return earlier if self._trains_alike(record, earlier) else recipe

    def adopted(
        self, recipe: Recipe, inputs: Mapping[str, str], stage_names: Collection[str]
    ) -> dict[str, str]:
        """The stages that this recipe has finished here in an earlier format."""
        record = self.record
        if record is None or not self._trains_alike(record, recipe) or _changed(record, inputs):
            return {}
        return migration.adopted_stages(self.path, record, stage_names)

    def is_finished(self, recipe: Recipe, today: Mapping[str, Any], overwrite: bool) -> bool:
        """`today` is the record that the run would write. It refuses a folder that holds something else."""
        record = self.record
        if record is None:
            if self.path.is_file() or any(self.path.glob("[!.]*")):
                raise InputError(
                    f"{self.path} exists and is not a run's folder. Choose another with output=FOLDER."
                )
            return False
        changes = self.changes(record, recipe, today["inputs"])
        if changes and not overwrite:
            raise InputError(
                f"{self.path} holds another run. It differs in: {'; '.join(changes)}. "
                "Choose a new folder with output=FOLDER, or pass --overwrite to replace it."
            )
        is_judged = has_metrics(self.path) and record["filled"] == today["filled"]
        return not changes and is_judged and is_whole(self.path / layout.MODEL, own_files(self.path))

    def check(
        self, files: OwnFiles, recipe: Recipe, today: Mapping[str, Any], stage_names: Collection[str]
    ) -> None:
        """Refuses now what would be lost, or would stand in the way, after training."""
        if self.is_finished(recipe, today, overwrite=True):
            return
        own = {each.resolve() for each in files.within(self.path)}
        for name, given in _given_files(recipe.model_dump(mode="json", exclude={"output"})):
            if given.resolve() in own:
                raise InputError(
                    f"The run would replace {name}, which it is to read. Choose another `output`, or "
                    "copy that out of the run's folder first."
                )
        in_models = [f"{stage}/{name}" for stage in (*stage_names, layout.MODEL) for name in _MODEL_FILES]
        results = {*_RESULTS, layout.CURVE_FILE, layout.PARTS_FILE} - {layout.REPORT_FILE}
        cards = [f"{each}/{layout.CARD_FILE}" for each in (layout.MODEL, "main")]
        files.check(self.path / name for name in (*results, *in_models, *cards))

    def claim(
        self, files: OwnFiles, recipe: Recipe, today: Mapping[str, Any], overwrite: bool, text: str | None
    ) -> bool:
        """Lock the folder for this recipe. Returns whether it has finished there."""
        self.is_finished(recipe, today, overwrite=True)
        self._lock()
        if self.is_finished(recipe, today, overwrite):
            return True
        record = self.record
        is_same = record is not None and not self.changes(record, recipe, today["inputs"])
        if (
            record
            and is_same
            and record["filled"] == today["filled"]
            and (self.path / layout.METRICS_FILE).exists()
        ):
            say(f"warning: the model or the scores in {self.path} are damaged or gone, and are made again.")
        files.remove_drafts()
        files.remove(*(self.path / name for name in _RESULTS))
        if record:
            files.remove(*(self.path / name for name in migration.outdated_files(record)))
        if not is_same:
            files.remove(self.path / layout.CURVE_FILE)
        versions = {"python": platform.python_version(), "simreg": layout.VERSION}
        added = {
            "format": layout.FORMAT,
            "recipe": recipe.model_dump(mode="json"),
            "began": record["began"] if record and self._trains_alike(record, recipe) else layout.FORMAT,
            "versions": versions | {name: version(name) for name in _PACKAGES},
        }
        files.write_json(self.path / layout.RUN_FILE, added | dict(today))
        if text:
            with files.writing(self.path / layout.RECIPE_FILE) as draft:
                draft.write_text(text, "utf-8")
        return False

    def finish(self, files: OwnFiles, metrics: Any, kept: Sequence[Path]) -> None:
        """Drop the checkpoints, and the stages of an overwritten recipe that this one has no use for."""
        inner = (each for each in files.within(self.path) if each.parent != self.path)
        files.remove(
            *(each for each in inner if not any(map(each.is_relative_to, [*kept, self.path / layout.MODEL])))
        )
        files.write_json(self.path / layout.METRICS_FILE, metrics)

    def changes(self, record: Mapping[str, Any], recipe: Recipe, inputs: Mapping[str, str]) -> list[str]:
        keys = [
            f"{key} ({old} there, {new} now)" for key, (old, new) in self._differences(record, recipe).items()
        ]
        return keys or [f"the content of {name}" for name in _changed(record, inputs)]

    def _trains_alike(self, record: Mapping[str, Any], recipe: Recipe) -> bool:
        return self._differences(record, recipe).keys() <= _KEYS_OF_THE_CHOICE

    def _differences(self, record: Mapping[str, Any], recipe: Recipe) -> dict[str, tuple[Any, Any]]:
        stored = validate_recipe(record["recipe"], allow_code=self._allow_code)
        with suppress(InputError):
            stored = migration.with_rows_as_begun(stored, record)
        old, new = (dict(flatten(each.model_dump(mode="json"))) for each in (stored, recipe))
        return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}

    def _lock(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = self.enter_context((self.path / layout.LOCK_FILE).open("a"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another run is using {self.path}. Wait for it, or choose output=FOLDER."
            ) from None


def read_run(folder: Path) -> dict[str, Any]:
    if not (folder / layout.RUN_FILE).is_file():
        raise InputError(f"{folder} is not a run's folder: it has no {layout.RUN_FILE}.")
    record = read_json(folder / layout.RUN_FILE)
    if not isinstance(record, dict) or record.get("format") not in range(1, layout.FORMAT + 1):
        raise InputError(
            f"{folder} has format {record.get('format') if isinstance(record, dict) else None}, and "
            f"this SimReg reads up to format {layout.FORMAT}. Upgrade SimReg."
        )
    data = record["recipe"]["data"]
    for source in (data["train"], *data["eval"].values()):
        # The run's own copy of a table moves with its folder.
        _, is_copy, name = source.get("path", "").rpartition(f"/{layout.TABLES}/")
        if is_copy and (moved := folder.resolve() / layout.TABLES / name).exists():
            source["path"] = str(moved)
    return migration.upgraded_record(record)


def own_files(folder: Path, stage_names: Collection[str] = ()) -> OwnFiles:
    is_run = (folder / layout.RUN_FILE).is_file()
    return OwnFiles(folder, migration.unlisted_files(folder, read_run(folder), stage_names) if is_run else ())


def comparison_files(folder: Path) -> OwnFiles:
    return OwnFiles(folder, migration.unlisted_comparison_files(folder))


def writing_report(folder: Path) -> AbstractContextManager[Path]:
    """In the folder of a run or of a comparison."""
    files = own_files(folder) if (folder / layout.RUN_FILE).is_file() else comparison_files(folder)
    return files.writing(folder / layout.REPORT_FILE)


def has_metrics(folder: Path) -> bool:
    try:
        return bool(read_json(folder / layout.METRICS_FILE)["main"])
    except (OSError, InputError, KeyError, TypeError):
        return False


def _changed(record: Mapping[str, Any], inputs: Mapping[str, str]) -> list[str]:
    return [name for name, digest in inputs.items() if record["inputs"].get(name, digest) != digest]


def _given_files(section: Any) -> Iterator[tuple[str, Path]]:
    """Each file that a value of the recipe names, or that lies in a folder that it names."""
    if isinstance(section, dict | list):
        for value in section.values() if isinstance(section, dict) else section:
            yield from _given_files(value)
    elif isinstance(section, str) and section:
        with suppress(OSError, RuntimeError, ValueError):
            path = Path(section).expanduser()
            yield from ((section, each) for each in (path.iterdir() if path.is_dir() else [path]))
            if (path / CONFIG_FILE).is_file() and (
                base := read_json(path / CONFIG_FILE).get("base_model_name_or_path")
            ):
                yield from ((base, each) for each in Path(base).iterdir())
