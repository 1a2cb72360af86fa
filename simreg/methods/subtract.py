"""Take the bias model's log-probabilities off the baseline's: as two models, or folded into the weights."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field
from scipy.special import log_softmax
from torch import Tensor

from simreg.bias.base import Bias
from simreg.errors import InputError
from simreg.methods.base import Method
from simreg.methods.repairs import Preview, Repair
from simreg.support.settings import Train
from simreg.support.storage.files import write_json
from simreg.support.storage.layout import NOTES, SUBTRACT_FILE
from simreg.training.plan import Plan
from simreg.training.stages.stage import Context, Stage

if TYPE_CHECKING:
    from simreg.data.examples import Examples
    from simreg.training.stages.task import Task
    from simreg.verdict.answers import Evaluation
    from simreg.verdict.choice import Point

# A student falls short of its teacher, and a blend can take back what is too much.
_OVERSHOOT, _LEAST_STRENGTH = 4 / 3, 0.25
# Points by which the two models must lead a contest's winner to be worth a word.
_MUCH_MORE = 2.0


class Subtract(Method):
    strength: float = Field(1.0, gt=0)

    has_loss: ClassVar[bool] = False

    def check(self, task: Task, bias: Bias | None) -> None:
        from simreg.models.overlap_network import OverlapSpec
        from simreg.models.transformer import TransformerSpec

        assert bias is not None
        advice = "Use poe, or auto, which folds it into the weights."
        if not isinstance(bias.spec(task), TransformerSpec | OverlapSpec):
            raise InputError(
                f"method.name: subtract runs the bias model on every new text, and bias.kind: {bias.kind} "
                f"has no model that it could save. {advice}"
            )
        if not task.has_rows.all():
            raise InputError(f"method.name: subtract needs training rows of every class. {advice}")

    def declare(self, task: Task, train: Train) -> list[Stage]:
        return []

    def repairs(self, context: Context, trained: str | None, choosing: Evaluation | None) -> list[Repair]:
        return [TwoModels(context, self.strength)]

    def among_rivals(self) -> Method:
        return Folded(name=self.name)


class Folded(Method):
    """One model, trained to give the logits of the two."""

    def declare(self, task: Task, train: Train) -> list[Stage]:
        return []

    def preview(self, context: Context) -> Preview:
        return Teacher(context)

    def repairs(self, context: Context, trained: str | None, choosing: Evaluation | None) -> list[Repair]:
        return super().repairs(context, trained, choosing) if trained else []


class TwoModels(Repair):
    shares = tuple(step / 16 for step in range(1, 17))

    def __init__(self, context: Context, strength: float) -> None:
        super().__init__(context.trained["baseline"])
        self._bias, self._strength = context.trained["bias"], strength

    def identity(self) -> Any:
        return ["subtract", self.baseline.key, self._bias.key, self._strength]

    def save(self, share: float, folder: Path) -> None:
        from simreg.models.classifier import BASELINE, BIAS, WORD_VECTORS
        from simreg.models.overlap_network import OverlapSpec

        for name, model in ((BASELINE, self.baseline), (BIAS, self._bias)):
            model.files.copy(model.folder, folder / name, leaving_out=[f"{NOTES}/*"])
        if isinstance(spec := self._bias.spec, OverlapSpec):
            source = spec.untrained_model()
            spec.embedder.save(source, source.state_dict(), folder / WORD_VECTORS)
        write_json(folder / SUBTRACT_FILE, {"strength": share * self._strength})

    def _compute(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        from simreg.models.classifier import subtracted

        baseline, bias = (each.logits(examples)[places] for each in (self.baseline, self._bias))
        return subtracted(baseline, bias, share * self._strength)


class Teacher(Preview):
    """The subtraction that a folded model imitates. Its share is the strength."""

    shares = tuple(eighths / 8 for eighths in range(1, 25))

    def __init__(self, context: Context) -> None:
        super().__init__(context.trained["baseline"])
        self._context = context

    def stages(self, share: float) -> list[Stage]:
        """One pass at most, without dropout: the targets are exact, so there is no noise to guard against."""
        from simreg.training.stages.task import with_more_rows

        task, settings = self._context.task, self._context.settings
        train, random = task.data.train, np.random.default_rng(settings.seed)
        count = min(len(train), (settings.max_steps or math.inf) * settings.batch_size)
        # A teacher labels any text for nothing, and real rows seldom have the shortcut at its strongest.
        made = task.data.rows_of_shortcut(int(count) // 2, random)
        rows = np.sort(random.permutation(len(train))[: int(count) - len(made or ())])
        examples = train if len(rows) == len(train) else train.take(rows)
        bias = np.log(self._context.split.judged[rows].clip(min=1e-12))
        if made:
            examples, bias = with_more_rows(task, examples, made), np.vstack([bias, self._bias_logits(made)])
        targets = self._subtracted(examples, bias, _OVERSHOOT * (share or _LEAST_STRENGTH)).astype(np.float32)
        plan = Plan(criterion=logit_distance, loss_inputs={"targets": targets}, has_labels=False)
        own = {"epochs": 1, "dropout": 0.0, "balance": "none"}
        return [Stage("main", plan, start="baseline", train=own, examples=examples, depends_on="folding")]

    def remark(self, own: Point, winner: Point) -> str | None:
        if not (self._context.bias_model and own.share) or own.merit <= winner.merit + _MUCH_MORE:
            return None
        return (
            f"as two models, a subtraction would gain {own.merit:.1f} points on the rows that chose, where "
            f"this one gains {winner.merit:.1f}. If you can serve both, train with "
            f"method='{{name: subtract, strength: {own.share:g}}}'."
        )

    def _compute(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        return self._subtracted(examples, self._bias_logits(examples), share)[places]

    def _bias_logits(self, examples: Examples) -> np.ndarray:
        context = self._context
        for name, logits in context.bias_logits.items():
            if context.task.data.evals[name] is examples:
                return logits
        if context.bias_model is None:
            raise InputError(f"the bias model gives nothing to subtract on {examples.name}.")
        return context.split.without_prior(context.bias_model.logits(examples))

    def _subtracted(self, examples: Examples, bias: np.ndarray, strength: float) -> np.ndarray:
        """The bias model knows nothing of a class without rows, which therefore gets an even chance."""
        has_rows = self._context.task.has_rows
        chances = np.full(bias.shape, -np.log(has_rows.sum()))
        chances[:, has_rows] = log_softmax(bias[:, has_rows], axis=1)
        return self.baseline.logits(examples) - strength * chances


def logit_distance(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    """Unlike a divergence of probabilities, it still moves a model that is very sure."""
    return (logits - targets).var(dim=1)
