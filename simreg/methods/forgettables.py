"""Forgettable examples (Yaghoobzadeh et al., 2021): tune again on what a bag of words cannot keep."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np
import scipy.sparse
from pydantic import Field
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import SGDClassifier

from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.methods.base import Method
from simreg.support.settings import Train, TrainOverrides
from simreg.training.plan import Plan
from simreg.training.stages.stage import Stage

if TYPE_CHECKING:
    from simreg.training.stages.task import Task

_PASSES = 5
_LEARNING_RATE_SHARE = 0.1


class Forgettables(Method):
    train: TrainOverrides = Field(default_factory=dict)

    needs_bias: ClassVar[bool] = False

    def declare(self, task: "Task", train: Train) -> list[Stage]:
        rows = forgettable(bag_of_words_history(task.data.train, task.gold, train.seed))
        if not rows.any():
            raise InputError(
                "A bag-of-words model learns and keeps every training example, so none is forgettable. "
                "Choose another method.name."
            )
        own = {"lr": train.lr * _LEARNING_RATE_SHARE} | self.train
        return [Stage("main", Plan(rows=rows), start="baseline", train=own)]


def forgettable(history: np.ndarray) -> np.ndarray:
    """`history` is (passes, examples): whether each example was classified rightly after each pass."""
    forgotten = (history[:-1] & ~history[1:]).any(axis=0)
    return forgotten | ~history.any(axis=0)


def bag_of_words_history(examples: Examples, gold: np.ndarray, seed: int) -> np.ndarray:
    words = HashingVectorizer(
        n_features=2**18, binary=True, norm=None, alternate_sign=False, token_pattern=r"\w+"
    )
    bags = [words.transform(examples.texts_of(role)) for role in examples.roles]
    if len(bags) == 2:
        bags.append(bags[0].multiply(bags[1]))
    features = scipy.sparse.hstack(bags, format="csr")
    model = SGDClassifier(
        "log_loss", learning_rate="constant", eta0=0.02, random_state=np.random.RandomState(seed)
    )
    classes = np.unique(gold)
    return np.stack(
        [model.partial_fit(features, gold, classes).predict(features) == gold for _ in range(_PASSES)]
    )
