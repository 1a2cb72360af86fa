"""The one reader of finished runs: their models, their scores and the data that they were made with."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from simreg.bias.base import EDIT_KINDS
from simreg.data.examples import Examples
from simreg.data.logits import decisions, spelt_answers
from simreg.data.multi_label import NO_LABEL
from simreg.data.scoring import Metrics
from simreg.errors import InputError
from simreg.methods.contest.sets import Logits, Sets
from simreg.models.head import has_sigmoids
from simreg.runs import migration
from simreg.runs.folder import has_metrics, read_run
from simreg.runs.recipes.inputs import read_data, tidied
from simreg.runs.recipes.load import validate_recipe
from simreg.support.console import say
from simreg.support.settings import development_set
from simreg.support.storage.files import read_json
from simreg.support.storage.layout import (
    CURVE_FILE,
    LOG_FILE,
    METRICS_FILE,
    MODEL,
    NOTES,
    PARTS_FILE,
    RUN_FILE,
    SPLIT_FILE,
    VERDICT_FILE,
    logits_file,
)
from simreg.training.stages.task import Data
from simreg.training.stages.trained import fingerprint, key_of
from simreg.verdict.answers import CONFLICTING, classes_of
from simreg.verdict.goal import Goal
from simreg.verdict.rule import Verdict


@dataclass(frozen=True)
class Run:
    folder: Path
    record: dict[str, Any]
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
        return cls(folder, record, read_json(folder / METRICS_FILE))

    @property
    def recipe(self) -> dict[str, Any]:
        """As stored. Reading it imports none of the Python that it may name."""
        return self.record["recipe"]

    @property
    def inputs(self) -> dict[str, str]:
        return self.record["inputs"]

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
    def trains_edits(self) -> bool:
        return self.bias.get("kind") in EDIT_KINDS

    @property
    def is_planted(self) -> bool:
        return f"{self.development}/anti-biased" in self.metrics["main"]

    @property
    def is_one_model(self) -> bool:
        """`subtract` leaves two, which have no layers in common to look into."""
        return self.recipe["method"]["name"] != "subtract"

    @property
    def is_plain(self) -> bool:
        """Whether it has only trained a model, and repaired none."""
        is_judged = (self.folder / VERDICT_FILE).is_file() or isinstance(self.recipe["baseline"], str)
        return self.recipe["method"]["name"] == "none" and not is_judged

    @cached_property
    def data_key(self) -> str:
        """Equal for runs that were trained and scored on the same rows."""
        files = {name: digest for name, digest in self.inputs.items() if name.startswith("data.")}
        planting = [self.bias.get(key) for key in ("kind", "prevalence", "strength")]
        return fingerprint(
            files,
            self.is_planted and planting,
            self.metric,
            # Rows that were watched in training are not scored.
            self.metrics["main"][self.development]["count"],
            self.is_named and self.inputs.get("bias", self.bias),
        )

    @cached_property
    def _config(self) -> dict[str, Any]:
        return read_json(self.model("main" if self.is_one_model else "baseline") / "config.json")

    @property
    def labels(self) -> tuple[str, ...]:
        names = self._config["id2label"]
        return tuple(names[str(index)] for index in range(len(names)))

    @property
    def has_sigmoids(self) -> bool:
        return has_sigmoids(
            SimpleNamespace(problem_type=self._config.get("problem_type"), num_labels=len(self.labels))
        )

    def model(self, stage: str) -> Path:
        return self.folder / migration.folder_of(stage, self.record)

    @property
    def served(self) -> Path:
        """The model to use, which is the baseline where the verdict has rejected the repair."""
        return self.folder / MODEL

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
        """As the run saw it, with its planted tokens or its groups, if the files are unchanged."""
        prepares = (
            self.is_planted or self.is_named or self.trains_edits or migration.has_made_sets(self.record)
        )
        method = "auto" if self.trains_edits else "none"
        recipe = validate_recipe(
            self.recipe | {"method": method, "bias": self.bias if prepares else None}, allow_code=allow_code
        )
        try:
            data = read_data(migration.with_rows_as_begun(recipe, self.record), allow_code)
        except InputError as error:
            raise InputError(
                f"Cannot read the data of {self.folder} (relative paths start where it was trained): {error}"
            ) from None
        tidy = tidied(recipe, data)
        for key, examples in tidy.by_recipe_key().items():
            if self.inputs[key] != examples.fingerprint:
                raise InputError(f"{examples.name} has changed since {self.folder} was trained.")
        data = migration.as_judged(data, tidy, self.record)
        return recipe.bias.prepare(data) if recipe.bias else data

    def logits(self, stage: str, examples: Examples) -> np.ndarray:
        """What the stage gave on an evaluation set when the run was scored."""
        file = logits_file(self.model(stage), examples.fingerprint)
        if not file.is_file():
            raise InputError(
                f"The predictions of {self.model(stage)} on {examples.name} are gone from {file.parent}."
            )
        return np.load(file) + (self.baseline_offsets if stage == "baseline" else 0)

    @property
    def baseline_offsets(self) -> np.ndarray:
        """Those that put the baseline at the run's false-positive rate."""
        return np.array((self.curve or {}).get("baseline_offsets", 0.0))

    def right(self, stage: str, data: Data, name: str) -> np.ndarray:
        """Of several labels, each must be."""
        examples, logits = data.evals[name], self.logits(stage, data.evals[name])
        if examples.outputs:
            return (decisions(logits, sigmoids=True) == examples.multi_hot(self.labels)).all(axis=1)
        logits, match = classes_of(logits, examples, self.labels, self.has_sigmoids)
        return match.predicted_ids(logits) == match.gold_ids

    def answers(self, stage: str, examples: Examples) -> np.ndarray:
        if examples.outputs:
            spelt = spelt_answers(self.logits(stage, examples), self.labels, sigmoids=True)
            return np.array([each or NO_LABEL for each in spelt], object)
        logits, match = classes_of(self.logits(stage, examples), examples, self.labels, self.has_sigmoids)
        return np.array(match.model_labels, object)[logits.argmax(axis=1)]

    def parts(self, data: Data) -> dict[str, tuple[str, np.ndarray]]:
        """By name, an evaluation set and which of its rows: each whole, and where the bias model errs."""
        parts = {name: (name, np.ones(len(each), dtype=bool)) for name, each in data.evals.items()}
        wrong = self.conflicting(data, self.development)
        if wrong is not None and wrong.any():
            parts[CONFLICTING.format(self.development)] = (self.development, wrong)
        return parts

    def conflicting(self, data: Data, name: str) -> np.ndarray | None:
        """The rows of an evaluation set that the bias model gets wrong, where the run can tell."""
        if (self.folder / PARTS_FILE).is_file():
            with np.load(self.folder / PARTS_FILE) as parts:
                wrong = parts.get(data.evals[name].fingerprint)
            return None if wrong is None else wrong.reshape(len(wrong), -1).any(axis=1)
        if "bias" in self.metrics and not self.is_planted:
            return ~self.right("bias", data, name)
        return migration.conflicting_in_file(self.bias, name, data.evals[name], self.labels)

    def verdict(self, allow_code: bool) -> Verdict | None:
        """None without a baseline or a repair. A run that has stored none is judged now, from its data."""
        if "baseline" not in self.metrics or self.is_plain:
            return None
        stored = self._stored(VERDICT_FILE)
        if stored:
            return Verdict.from_json(migration.upgraded_verdict(stored), self.recipe["method"])

        def logits(stage: str) -> Logits:
            return lambda examples, places: self.logits(stage, examples)[places]

        try:
            data = self.read_data(allow_code)
            wrong = {name: rows for name in data.evals if (rows := self.conflicting(data, name)) is not None}
            findings = Sets(data, self.labels, Goal(), conflicting=wrong).findings(
                logits("baseline"), logits("main")
            )
        except InputError as error:
            say(f"no verdict: {error}")
            return None
        return Verdict(self.development, findings, method=self.recipe["method"], stored_acceptance=True)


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
    empty = [path for path, runs in found.items() if not runs]
    if empty:
        raise InputError(f"{empty[0]} is not the folder of a run or of a comparison.{advice}")
    return [run for runs in found.values() for run in runs]


def models_in(paths: Sequence[str]) -> list[str]:
    """A run stands for its baseline and its main model. A baseline that runs share is listed once."""
    models: dict[str, str] = {}
    for path in paths:
        runs = runs_in(path)
        if not runs:
            models.setdefault(os.path.realpath(path), path)
        for run in runs:
            if "baseline" in run.metrics:
                models.setdefault(run.model_key("baseline"), str(run.model("baseline")))
            if run.is_one_model:
                models.setdefault(os.path.realpath(run.model("main")), str(run.model("main")))
            else:
                say(f"skipped: {run.model('main')} is two models, with no layers of its own")
    return list(dict.fromkeys(models.values()))
