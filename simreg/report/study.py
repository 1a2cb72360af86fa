"""Runs that share their data, as the settings and models that one chapter of a report compares."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simreg.errors import InputError
from simreg.runs.finished import Run
from simreg.support.settings import flatten
from simreg.training.stages.task import Data

_NO_PART_OF_A_SETTING = ("train.seed", "data.train.", "data.eval.")
_STAGE_ORDER = ("baseline", "main", "guide", "bias")
_STAGE_NAMES = {"baseline": "baseline", "bias": "bias model", "guide": "guide"}


@dataclass(frozen=True, eq=False)
class Model:
    """One stage of runs that differ only in their seed. Scores cover all of them; the rest, the first."""

    name: str
    stage: str
    runs: Sequence[Run]

    @property
    def run(self) -> Run:
        return self.runs[0]

    @property
    def key(self) -> str:
        return self.run.model_key(self.stage)

    @property
    def has_layers(self) -> bool:
        return self.stage != "main" or self.run.is_one_model

    @property
    def path(self) -> str:
        return str(self.run.model(self.stage))


class Study:
    def __init__(self, runs: Sequence[Run], allow_code: bool) -> None:
        self.allow_code = allow_code
        by_setting: dict[str, dict[int, Run]] = {}
        for run in runs:
            seeds = by_setting.setdefault(json.dumps(_setting(run), sort_keys=True), {})
            seeds.setdefault(run.recipe["train"]["seed"], run)
        groups = [[seeds[seed] for seed in sorted(seeds)] for seeds in by_setting.values()]
        names = _setting_names([_setting(group[0]) for group in groups])
        names = ["model"] if len(groups) == 1 and runs[0].is_plain else names
        self.mains = [Model(name, "main", group) for name, group in zip(names, groups, strict=True)]
        self.run = self.mains[0].run

    @cached_property
    def models(self) -> list[Model]:
        """A stage that several settings share appears once."""
        models = []
        for stage, name in _STAGE_NAMES.items():
            distinct: dict[str, Model] = {}
            for main in sorted(self.mains, key=lambda main: -len(main.runs)):
                if stage in main.run.metrics:
                    distinct.setdefault(main.run.model_key(stage), main)
            for main in distinct.values():
                models.append(
                    Model(name if len(distinct) == 1 else f"{name} of {main.name}", stage, main.runs)
                )
        return sorted([*models, *self.mains], key=lambda model: _STAGE_ORDER.index(model.stage))

    def stage_of(self, main: Model, stage: str) -> Model | None:
        if stage not in main.run.metrics:
            return None
        key = main.run.model_key(stage)
        return next(model for model in self.models if model.stage == stage and model.key == key)

    @property
    def data(self) -> Data:
        """Raises InputError if the files are gone or have changed."""
        if isinstance(self._data, InputError):
            raise self._data
        return self._data

    @cached_property
    def _data(self) -> Data | InputError:
        try:
            return self.run.read_data(self.allow_code)
        except InputError as error:
            return error


def studies_of(runs: Sequence[Run], allow_code: bool) -> list[Study]:
    by_data: dict[str, list[Run]] = {}
    for run in runs:
        by_data.setdefault(run.data_key, []).append(run)
    return [Study(each, allow_code) for each in by_data.values()]


def _setting(run: Run) -> dict[str, Any]:
    return {key: value for key, value in flatten(run.recipe) if not key.startswith(_NO_PART_OF_A_SETTING)}


def _setting_names(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The method, and then only what tells a setting from the others of that method."""
    if len(settings) == 1:
        return ["repaired"]
    names = []
    for own in settings:
        rivals = [other for other in settings if other["method.name"] == own["method.name"]]
        telling = [key for key in own if any(other.get(key) != own[key] for other in rivals)]
        names.append(
            " ".join(
                [own["method.name"], *(f"{k.removeprefix('method.')}={_short(own[k])}" for k in telling)]
            )
        )
    return names


def _short(value: Any) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
