"""The one reader of finished runs: their models, their scores and the data that they were made with."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from simreg.bias.probability_file import read_probabilities
from simreg.console import say
from simreg.data.examples import Examples
from simreg.data.labels import match_labels
from simreg.errors import InputError
from simreg.pipeline.inputs import read_data
from simreg.pipeline.run_folder import has_metrics, read_run
from simreg.pipeline.scores import Metrics
from simreg.recipes.load import validate_recipe
from simreg.settings import development_set
from simreg.stages.evaluation import evaluation_of, rows_that_choose
from simreg.stages.task import Data
from simreg.stages.trained import fingerprint, key_of
from simreg.storage.files import read_json
from simreg.storage.layout import (
    CURVE_FILE,
    LOG_FILE,
    METRICS_FILE,
    NOTES,
    PARTS_FILE,
    RUN_FILE,
    SPLIT_FILE,
    VERDICT_FILE,
    logits_file,
    stage_folder,
)
from simreg.verdict.finding import CONFLICTING, Finding, measure
from simreg.verdict.goal import Goal
from simreg.verdict.rule import Verdict


@dataclass(frozen=True)
class Run:
    folder: Path
    # As stored. Reading it imports none of the Python that it may name.
    recipe: dict[str, Any]
    inputs: dict[str, str]
    metrics: Metrics

    @classmethod
    def open(cls, folder: Path) -> Self:
        record = read_run(folder)
        if not (folder / METRICS_FILE).is_file():
            raise InputError(f"{folder} has not finished. Run its `simreg train` command again to finish it.")
        if not has_metrics(folder):
            raise InputError(
                f"{folder / METRICS_FILE} is damaged. Run its `simreg train` command again to mend it."
            )
        return cls(folder, record["recipe"], record["inputs"], read_json(folder / METRICS_FILE))

    @property
    def development(self) -> str:
        return development_set(self.recipe["data"]["eval"])

    @property
    def bias(self) -> dict[str, Any]:
        return self.recipe["bias"] or {}

    @property
    def metric(self) -> str:
        return self.recipe.get("metric", "accuracy")

    @property
    def is_named(self) -> bool:
        return self.bias.get("kind") in ("words", "column")

    @property
    def swaps_words(self) -> bool:
        return self.bias.get("kind") == "swaps"

    @property
    def is_planted(self) -> bool:
        return f"{self.development}/anti-biased" in self.metrics["main"]

    @property
    def is_one_model(self) -> bool:
        """`subtract` leaves two, which have no layers in common to look into."""
        return self.recipe["method"]["name"] != "subtract"

    @cached_property
    def data_key(self) -> str:
        """Equal for runs that were trained and scored on the same rows."""
        files = {name: digest for name, digest in self.inputs.items() if name.startswith("data.")}
        planting = [self.bias.get(key) for key in ("kind", "prevalence", "strength")]
        return fingerprint(
            files,
            self.is_planted and planting,
            self.metric,
            self.is_named and self.inputs.get("bias", self.bias),
        )

    @cached_property
    def labels(self) -> tuple[str, ...]:
        names = read_json(self.model("main" if self.is_one_model else "baseline") / "config.json")["id2label"]
        return tuple(names[str(index)] for index in range(len(names)))

    def model(self, stage: str) -> Path:
        return stage_folder(self.folder, stage)

    def model_key(self, stage: str) -> str:
        """Equal for the copies of one model that the runs of a comparison share."""
        return key_of(self.model(stage)) or str(self.model(stage))

    def log(self, stage: str) -> list[dict[str, Any]]:
        """One entry for each step. A model that was trained elsewhere has none."""
        file = self.model(stage) / NOTES / LOG_FILE
        return [json.loads(line) for line in file.read_text().splitlines()] if file.is_file() else []

    @cached_property
    def split(self) -> dict[str, Any] | None:
        return self._stored(SPLIT_FILE)

    @cached_property
    def curve(self) -> dict[str, Any] | None:
        return self._stored(CURVE_FILE)

    def _stored(self, name: str) -> Any:
        return read_json(self.folder / name) if (self.folder / name).is_file() else None

    def read_data(self, allow_code: bool) -> Data:
        """With its planted tokens or its groups, and only if the files are as they were."""
        if self.swaps_words:
            raise InputError(f"{self.folder} swapped words, and has no labelled training set to look into.")
        bias = self.recipe["bias"] if self.is_planted or self.is_named else None
        recipe = validate_recipe(self.recipe | {"method": "none", "bias": bias}, allow_code=allow_code)
        try:
            data = read_data(recipe, trained_on=self.inputs["data.train"])
        except InputError as error:
            raise InputError(
                f"Cannot read the data of {self.folder} (relative paths start where it was trained): {error}"
            ) from None
        for key, examples in data.by_recipe_key().items():
            if self.inputs[key] != examples.fingerprint:
                raise InputError(f"{examples.name} has changed since {self.folder} was trained.")
        return recipe.bias.plant(data) if recipe.bias else data

    def logits(self, stage: str, data: Data, name: str) -> np.ndarray:
        """What the stage gave on an evaluation set when the run was scored."""
        model, examples = self.model(stage), data.evals[name]
        if not (file := logits_file(model, examples.fingerprint)).is_file():
            raise InputError(f"The predictions of {model} on {examples.name} are gone from {file.parent}.")
        return np.load(file) + (self.baseline_offsets if stage == "baseline" else 0)

    @property
    def baseline_offsets(self) -> np.ndarray:
        """Those that put the baseline at the run's false-positive rate."""
        return np.array((self.curve or {}).get("baseline_offsets", 0.0))

    def right(self, stage: str, data: Data, name: str) -> np.ndarray:
        match = match_labels(data.evals[name], self.labels)
        return match.predicted_ids(self.logits(stage, data, name)) == match.gold_ids

    def parts(self, data: Data) -> dict[str, tuple[str, np.ndarray]]:
        """By name, an evaluation set and which of its rows: each whole, and where the bias model errs."""
        parts = {name: (name, np.ones(len(each), dtype=bool)) for name, each in data.evals.items()}
        if (wrong := self.conflicting(data, self.development)) is not None and wrong.any():
            parts[CONFLICTING.format(self.development)] = (self.development, wrong)
        return parts

    def conflicting(self, data: Data, name: str) -> np.ndarray | None:
        """The rows of an evaluation set that the bias model gets wrong, where the run can tell."""
        if (self.folder / PARTS_FILE).is_file():
            with np.load(self.folder / PARTS_FILE) as parts:
                return parts.get(data.evals[name].fingerprint)
        if self.bias.get("kind") == "probabilities" and (file := self.bias["eval"].get(name)):
            match = match_labels(data.evals[name], self.labels)
            return (
                match.predicted_ids(read_probabilities(file, data.evals[name], self.labels)) != match.gold_ids
            )
        return ~self.right("bias", data, name) if "bias" in self.metrics and not self.is_planted else None

    def verdict(self, allow_code: bool) -> Verdict | None:
        """None without a baseline. A run of format 1 stored none, and is judged now if its data is there."""
        if "baseline" not in self.metrics:
            return None
        if stored := self._stored(VERDICT_FILE):
            return Verdict.from_json(stored, self.recipe["method"])
        try:
            data = self.read_data(allow_code)
            found = {name: rows for name in data.evals if (rows := self.conflicting(data, name)) is not None}
            return self.judge(data, found, Goal())
        except InputError as error:
            say(f"no verdict: {error}")
            return None

    def judge(
        self, data: Data, conflicting: Mapping[str, np.ndarray], goal: Goal, warnings: Sequence[str] = ()
    ) -> Verdict:
        """From the logits that the folder holds. It runs no model."""
        names = {each.fingerprint: name for name, each in data.evals.items()}

        def logits(examples: Examples, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            before, after = (self.logits(x, data, names[examples.fingerprint]) for x in ("baseline", "main"))
            return before[places], after[places]

        findings = {}
        for name in self.recipe["data"]["eval"]:
            has_chosen = goal.needs_choice and data.evals[name].fingerprint == data.development.fingerprint
            rows = ~rows_that_choose(data, self.labels) if has_chosen else None
            evaluation = evaluation_of(data, self.labels, name, logits, conflicting.get(name), rows)
            is_training_set = data.evals[name].fingerprint == (data.clean_train or data.train).fingerprint
            known = (
                data.groups(data.train).of_classes_with_rows().names
                if data.groups_of and name == self.development
                else ()
            )
            findings[name] = replace(measure(evaluation, goal, known), is_training_set=is_training_set)
        choice = self.curve or {}
        return Verdict(
            self.development,
            findings,
            goal.max_loss,
            self.recipe["method"],
            warnings,
            choice.get("share"),
            choice.get("rejected") and Finding.from_json(choice["rejected"]),
            choice.get("candidates", ()),
            choice.get("method"),
        )


def verdict_of(seeds: Sequence[Run], allow_code: bool) -> Verdict | None:
    """Of runs that differ only in their seed."""
    found = [each for run in seeds if (each := run.verdict(allow_code))]
    return Verdict.over_seeds(found) if found else None


def runs_in(path: str | Path) -> list[Run]:
    """The run in a run's folder, the finished ones in a comparison's, and none for anything else."""
    folder = Path(path).expanduser()
    if (folder / RUN_FILE).is_file():
        return [Run.open(folder)]
    found = [file.parent for file in sorted(folder.glob(f"*/seed-*/{RUN_FILE}"))]
    return [Run.open(each) for each in [each for each in found if (each / METRICS_FILE).is_file()] or found]


def every_run_in(paths: Sequence[str], advice: str = "") -> list[Run]:
    found = {path: runs_in(path) for path in paths}
    if empty := [path for path, runs in found.items() if not runs]:
        raise InputError(f"{empty[0]} is not the folder of a run or of a comparison.{advice}")
    return [run for runs in found.values() for run in runs]


def models_in(paths: Sequence[str]) -> list[str]:
    """A run stands for its baseline and its main model. A baseline that runs share is listed once."""
    models: dict[str, str] = {}
    for path in paths:
        if not (runs := runs_in(path)):
            models.setdefault(os.path.realpath(path), path)
        for run in runs:
            if "baseline" in run.metrics:
                models.setdefault(run.model_key("baseline"), str(run.model("baseline")))
            if run.is_one_model:
                models.setdefault(os.path.realpath(run.model("main")), str(run.model("main")))
            else:
                say(f"skipped: {run.model('main')} is two models, with no layers of its own")
    return list(dict.fromkeys(models.values()))
