"""Finished runs, read back: their models, their scores and the data that they were made with."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from simreg.bias.probability_file import read_probabilities
from simreg.console import say
from simreg.data.labels import match_labels
from simreg.errors import InputError
from simreg.pipeline.inputs import read_data
from simreg.pipeline.judging import judge, stored_logits
from simreg.pipeline.run_folder import read_run
from simreg.pipeline.scores import Metrics
from simreg.recipes.load import validate_recipe
from simreg.recipes.schema import development_set
from simreg.stages.runner import fingerprint
from simreg.stages.task import Data
from simreg.storage.files import read_json
from simreg.storage.layout import METRICS_FILE, NOTES, RUN_FILE, STAGE_FILE, VERDICT_FILE, stage_folder
from simreg.verdict.finding import CONFLICTING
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
        return cls(folder, record["recipe"], record["inputs"], read_json(folder / METRICS_FILE))

    @property
    def development(self) -> str:
        return development_set(self.recipe["data"]["eval"])

    @property
    def bias(self) -> dict[str, Any]:
        return self.recipe["bias"] or {}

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
        return fingerprint(files, self.is_planted and planting)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        names = read_json(self.model("main" if self.is_one_model else "baseline") / "config.json")["id2label"]
        return tuple(names[str(index)] for index in range(len(names)))

    def model(self, stage: str) -> Path:
        return stage_folder(self.folder, stage)

    def model_key(self, stage: str) -> str:
        """Equal for the copies of one model that the runs of a comparison share."""
        return read_json(self.model(stage) / NOTES / STAGE_FILE)["key"]

    def read_data(self, allow_code: bool) -> Data:
        """With its planted tokens, and only if the files are as they were."""
        bias = self.recipe["bias"] if self.is_planted else None
        recipe = validate_recipe(self.recipe | {"method": "none", "bias": bias}, allow_code=allow_code)
        try:
            data = read_data(recipe)
        except InputError as error:
            raise InputError(
                f"Cannot read the data of {self.folder} (relative paths start where it was trained): {error}"
            ) from None
        sets = {"data.train": data.train} | {f"data.eval.{name}": each for name, each in data.evals.items()}
        for key, examples in sets.items():
            if self.inputs[key] != examples.fingerprint:
                raise InputError(f"{examples.name} has changed since {self.folder} was trained.")
        return recipe.bias.plant(data) if recipe.bias else data

    def logits(self, stage: str, data: Data, name: str) -> np.ndarray:
        return stored_logits(self.folder, stage, data.evals[name])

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
        if (file := self.folder / VERDICT_FILE).is_file():
            return Verdict.from_json(read_json(file), self.recipe["method"])
        try:
            data = self.read_data(allow_code)
            found = {name: rows for name in data.evals if (rows := self.conflicting(data, name)) is not None}
            return judge(self.folder, self.recipe, data, self.labels, found)
        except InputError as error:
            say(f"no verdict: {error}")
            return None


def runs_in(path: str | Path) -> list[Run]:
    """The run in a run's folder, the finished ones in a comparison's, and none for anything else."""
    folder = Path(path).expanduser()
    if (folder / RUN_FILE).is_file():
        return [Run.open(folder)]
    found = [file.parent for file in sorted(folder.glob(f"*/seed-*/{RUN_FILE}"))]
    return [Run.open(each) for each in [each for each in found if (each / METRICS_FILE).is_file()] or found]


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
