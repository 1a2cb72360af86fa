"""DFR and AFR: train on most rows, then fit the last layer afresh on the others."""

from __future__ import annotations

import shutil
import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from scipy.special import softmax

from simreg.data.examples import Examples
from simreg.data.holdout import hold_out
from simreg.data.source import Holdout
from simreg.errors import InputError
from simreg.methods import Context, Method, Plan, Stage
from simreg.support.settings import Train
from simreg.support.storage.layout import LOG_FILE, NOTES
from simreg.training.stages.stage import Assembly

if TYPE_CHECKING:
    from simreg.training.stages.task import Task

_FEATURES = "features"


class Refit(Method):
    holdout: float = Field(0.2, gt=0, lt=1)

    balances_classes: ClassVar[bool] = True

    def declare(self, task: Task, train: Train) -> list[Stage]:
        name = "the last layer's rows"
        held = hold_out(task.data.train, {name: Holdout(holdout=self.holdout, seed=train.seed)})[1][name]
        rows = ~np.isin(task.data.train.column("row").to_numpy(), held.column("row").to_numpy())
        held = task.data.unscored(held)
        self.check_rows(task, held)
        return [
            Stage(_FEATURES, Plan(rows=rows)),
            Stage("main", needs=(_FEATURES,), assemble=partial(self._refitted, held)),
        ]

    def check_rows(self, task: Task, held: Examples) -> None:
        """Raise InputError if the layer cannot be fitted on them."""

    def fit_layer(
        self, features: np.ndarray, layer: np.ndarray, held: Examples, context: Context
    ) -> np.ndarray:
        """A layer is (classes, width), with its bias as one more column if it has one."""
        raise NotImplementedError

    def _refitted(self, held: Examples, context: Context) -> Assembly:
        from simreg.models.last_layer import last_layer_inputs

        base = context.trained[_FEATURES]
        model = base.load()
        layer, features, _ = last_layer_inputs(model, base.spec.collator(held), base.classes, base.name)
        old = torch.column_stack(list(layer.parameters())).detach().cpu().double().numpy()
        new = torch.from_numpy(self.fit_layer(features.astype(np.float64), old, held, context))
        with torch.no_grad():
            for parameter, values in zip(layer.parameters(), new.split(layer.in_features, 1), strict=True):
                parameter.copy_(values.reshape(parameter.shape))

        def save(folder: Path) -> None:
            base.spec.save(model.cpu(), model.state_dict(), folder)
            shutil.copy(base.folder / NOTES / LOG_FILE, folder / NOTES)

        return Assembly([base.key, new.numpy()], save)


class DeepFeatureReweighting(Refit):
    """Kirichenko et al., 2023: the mean of L1 fits, each on standardised features of equally large groups."""

    c: float = Field(1.0, gt=0)
    fits: PositiveInt = 20

    needs_groups: ClassVar[bool] = True

    def check_rows(self, task: Task, held: Examples) -> None:
        whole, part = task.data.groups(task.data.train).of_classes_with_rows(), task.data.groups(held)
        for name in set(whole.names) - {
            name for name, count in zip(part.names, part.counts, strict=True) if count
        }:
            raise InputError(f"dfr holds out no row of the group '{name}'. Raise method.holdout.")

    def fit_layer(
        self, features: np.ndarray, layer: np.ndarray, held: Examples, context: Context
    ) -> np.ndarray:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler

        task, seed, has_bias = (
            context.task,
            context.settings.seed,
            layer.shape[1] > features.shape[1],
        )
        ids, gold, random = task.data.groups(held).ids, task.gold_of(held), np.random.default_rng(seed)
        members = [np.flatnonzero(ids == group) for group in np.unique(ids)]
        scaler = StandardScaler(with_mean=has_bias).fit(features)
        standard, fits = scaler.transform(features), []
        for _ in range(self.fits):
            rows = np.concatenate([random.choice(each, min(map(len, members)), False) for each in members])
            model = LogisticRegression(
                C=self.c, l1_ratio=1, solver="saga", fit_intercept=has_bias, max_iter=1000, random_state=seed
            )
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(standard[rows], gold[rows])
            fits.append(np.column_stack([model.coef_, model.intercept_]))
        weight, bias = np.split(np.mean(fits, axis=0), [-1], axis=1)
        weight /= scaler.scale_
        fitted = np.column_stack([weight, bias[:, 0] - weight @ scaler.mean_]) if has_bias else weight
        # For two classes scikit-learn gives only the second one's lead.
        return np.vstack([-fitted / 2, fitted / 2]) if len(fitted) == 1 else fitted


class AutomaticFeatureReweighting(Refit):
    """Qiu et al., 2023: weights exp(−γ p(gold)) within each class, and a pull toward the old layer."""

    gamma: float = Field(0.5, ge=0)
    penalty: float = Field(0.1, gt=0)

    needs_bias: ClassVar[bool] = False

    def fit_layer(
        self, features: np.ndarray, layer: np.ndarray, held: Examples, context: Context
    ) -> np.ndarray:
        gold = context.task.gold_of(held)
        features = np.column_stack([features, np.ones(len(gold))])[:, : layer.shape[1]]
        shares = np.exp(-self.gamma * softmax(features @ layer.T, axis=1)[np.arange(len(gold)), gold])
        shares /= np.bincount(gold, shares)[gold] * len(np.unique(gold))
        x, y, weights, old = map(torch.from_numpy, (features, gold, shares, layer))
        change = torch.zeros_like(old, requires_grad=True)
        optimizer = torch.optim.LBFGS([change], max_iter=500, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimizer.zero_grad()
            value = weights @ F.cross_entropy(x @ (old + change).T, y, reduction="none")
            value = value + self.penalty * change.square().sum()
            value.backward()
            return value.detach()

        optimizer.step(loss)
        return (old + change).detach().numpy()
