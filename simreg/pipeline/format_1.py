"""A folder of format 1 goes on under the defaults that it began with, and its stages keep their old keys."""

from collections.abc import Mapping
from typing import Any

from simreg.methods.similarity import SimReg
from simreg.recipes.schema import Recipe
from simreg.stages.runner import Runner
from simreg.stages.stage import Stage
from simreg.stages.trained import fingerprint
from simreg.storage.layout import UNBLENDED
from simreg.training.plan import Plan

# Every variant of SimReg had these.
_DEFAULTS = {"weight": 10.0, "tokens": "all", "layers": None}
_TRAIN_KEYS = {"epochs", "max_steps", "batch_size", "lr", "warmup", "weight_decay", "dropout", "seed"}


def as_begun(recipe: Recipe, stored: Mapping[str, Any]) -> Recipe:
    method, then = recipe.method, stored["method"]
    if not isinstance(method, SimReg) or then["name"] != method.name:
        return recipe
    kept = {key: value for key, value in _DEFAULTS.items() if key not in method.model_fields_set}
    if stored["data"]["train"]["path"] == "demo:train" and (then["weight"], method.weight) == (100, "auto"):
        # The shipped demo recipe itself had this weight.
        kept["weight"] = 100.0
    return recipe.model_copy(update={"method": method.in_format_1(kept)})


class FormerKeys:
    """Call it on each stage in turn. Those keys held the versions that the run's record lists."""

    def __init__(self, recipe: Recipe, runner: Runner, versions: Mapping[str, str]) -> None:
        self._method, self._runner, self._versions = recipe.method, runner, versions
        self._keys: dict[str, str] = {}

    def __call__(self, stage: Stage, plan: Plan | None) -> str | None:
        runner, learner = self._runner, stage.model or self._runner.task.model
        identity = self._as_then(getattr(learner, "format_1_identity", learner.identity)())
        if plan is None:
            return self._keys.setdefault(stage.name, fingerprint(identity))
        term, depends_on = plan.regularization, stage.depends_on
        if stage.name in ("main", UNBLENDED):
            if isinstance(self._method, SimReg) and not self._method.trains_as_in_format_1(runner.settings):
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

    def _as_then(self, part: Any) -> Any:
        if isinstance(part, dict) and "transformers_version" in part:
            return part | {"transformers_version": self._versions["transformers"]}
        return [self._as_then(each) for each in part] if isinstance(part, list) else part
