"""What a stage is scored on while it trains: development rows that choose, or training rows held out."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import logsumexp

from simreg.data.gold import gold_of
from simreg.models.spec import ModelSpec
from simreg.training.stages.task import Task
from simreg.training.stopping import Score, Validation
from simreg.verdict.answers import answers_of

# Of a row whose class the model lacks, or all but rules out.
_MOST_LOSS = 100.0


@dataclass(frozen=True)
class Watched:
    task: Task
    # Places in the development set, scored by `metric`. Without one they are training rows, scored by loss.
    rows: np.ndarray
    metric: str | None = None

    def identity(self) -> object:
        return [self.metric and self.task.data.development.fingerprint, self.rows, self.metric]

    def validation(self, spec: ModelSpec) -> Validation:
        task, data = self.task, self.task.data
        examples = data.development if self.metric else data.train
        gold = gold_of(examples, task.labels, task.has_sigmoids)
        groups = data.groups(examples) if self.metric == "worst_group" else None
        answers = partial(answers_of, gold=gold, groups=groups)

        def score(logits: np.ndarray) -> Score:
            whole = np.zeros((len(examples), len(task.labels)))
            whole[self.rows] = logits
            values, losses = [], []
            for each in answers(whole, whole):
                each = each[self.rows]
                right = logsumexp(np.where(each.allowed, each.after, -np.inf), axis=1)
                losses.append((logsumexp(each.after, axis=1) - right).clip(max=_MOST_LOSS).mean())
                values.append(each.score(each.after, self.metric or "accuracy"))
            return Score(float(np.mean(values)), float(np.mean(losses)))

        return Validation(spec.collator(examples), self.rows, score, by_loss=self.metric is None)
