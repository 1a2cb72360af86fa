"""A folder of format 1 goes on under the defaults that it began with, and its stages keep their old keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from simreg.bias.overlap_network import OverlapLearner
from simreg.data.reader import read_examples
from simreg.data.selection import EVERY_ROW
from simreg.data.source import DataSource
from simreg.methods.evidence import Evidence
from simreg.methods.similarity import SimReg
from simreg.models.identity import json_digest
from simreg.models.transformer import TransformerLearner
from simreg.recipes.schema import Recipe
from simreg.stages.runner import Runner
from simreg.stages.stage import Stage
from simreg.stages.trained import fingerprint
from simreg.storage.layout import UNBLENDED
from simreg.training.plan import GRADIENT_RATIO, Plan, Regularization

# Every variant of SimReg had these.
_DEFAULTS = {"weight": 10.0, "tokens": "all", "layers": None}
_TRAIN_KEYS = {"epochs", "max_steps", "batch_size", "lr", "warmup", "weight_decay", "dropout", "seed"}
_UNSTATED_LENGTH, _DEFAULT_LENGTH = 100_000, 512


class FormerSimReg(SimReg):
    """It started from a new head, measured `weight: auto` alike for all variants, and could drop a batch."""

    @property
    def needs_head(self) -> bool:
        return False

    def regularization(self, evidence: Evidence) -> Regularization:
        weight = None if self.weight == "auto" else self.weight
        term = super().regularization(evidence)
        return replace(term, weight=weight, gradient_ratio=GRADIENT_RATIO, may_drop_a_batch=True)


def as_begun(recipe: Recipe, stored: Mapping[str, Any]) -> Recipe:
    method, then = recipe.method, stored["method"]
    if not isinstance(method, SimReg) or then["name"] != method.name:
        return recipe
    kept: dict[str, Any] = {
        key: value for key, value in _DEFAULTS.items() if key not in method.model_fields_set
    }
    if stored["data"]["train"]["path"] == "demo:train" and (then["weight"], method.weight) == (100, "auto"):
        # The shipped demo recipe itself had this weight.
        kept["weight"] = 100.0
    return recipe.model_copy(update={"method": FormerSimReg.model_construct(**dict(method) | kept)})


def training_source(source: DataSource, trained_on: str | None, keep: Sequence[str] = ()) -> DataSource:
    """It took no notice of a `split` column. `trained_on` is the fingerprint that the run stored."""
    if source.split or not read_examples(source, default_split="train", keep=keep).splits:
        return source
    whole = source.model_copy(update={"split": EVERY_ROW})
    return whole if read_examples(whole, keep=keep).fingerprint == trained_on else source


class FormerKeys:
    """Call it on each stage in turn. Those keys held the versions that the run's record lists."""

    def __init__(self, recipe: Recipe, runner: Runner, versions: Mapping[str, str]) -> None:
        self._method, self._runner, self._versions = recipe.method, runner, versions
        self._keys: dict[str, str] = {}

    def __call__(self, stage: Stage, plan: Plan | None) -> str | None:
        runner = self._runner
        if runner.task.model.lora:
            return None
        identity = self._identity(stage.model or runner.task.model)
        if plan is None:
            return self._keys.setdefault(stage.name, fingerprint(identity))
        term, depends_on = plan.regularization, stage.depends_on
        if stage.name in ("main", UNBLENDED):
            if self._trains_otherwise_now():
                return None
            sources = {name: key for name, key in self._keys.items() if name != "baseline" or plan.start}
            method = self._method.model_dump(mode="json", exclude={"guide": {"rows", "data"}})
            depends_on = [method, sources] if plan.criterion or term or plan.start else None
        elif stage.name == "guide":
            depends_on = None
        self._keys[stage.name] = fingerprint(
            self._versions["simreg"],
            identity,
            (runner.task.data.train if stage.examples is None else stage.examples).fingerprint,
            runner.settings.overridden(plan.train).model_dump(include=_TRAIN_KEYS) | {"token_budget": None},
            [runner.deepspeed.entries, runner.deepspeed.precision],
            [plan.rows, plan.weights, term and term.rows, *plan.loss_inputs.values()],
            depends_on,
        )
        return self._keys[stage.name]

    def _trains_otherwise_now(self) -> bool:
        method = self._method
        if not isinstance(method, SimReg) or isinstance(method, FormerSimReg):
            return False
        return method.needs_head or method.weight == "auto" or self._runner.settings.max_steps is None

    def _identity(self, learner: Any) -> Any:
        if isinstance(learner, OverlapLearner):
            return ["lexical-overlap", self._identity(learner.embedder)]
        if not isinstance(learner, TransformerLearner):
            return learner.identity()
        folder, config = Path(learner.source or ""), learner.config
        files = sorted(folder.glob("*.safetensors")) if learner.source and folder.is_dir() else []
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        stated = (learner.tokenizer.model_max_length, getattr(config, "max_position_embeddings", None) or 0)
        length = min((each for each in stated if 0 < each < _UNSTATED_LENGTH), default=_DEFAULT_LENGTH)
        reading = json_digest(
            [*learner.token_samples(), learner.fields, self._runner.task.max_length or length]
        )
        settings = config.to_diff_dict() | {"transformers_version": self._versions["transformers"]}
        return [learner.source, stamps, settings, reading]
