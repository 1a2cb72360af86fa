"""The steps that are compared. Each adds one batch's gradient to the model's `.grad`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import nn

from bench.step.textbook import WEIGHT, textbook_loss
from bench.step.workload import CLASSES, Batch
from simreg import Regularizer
from simreg.regularizer.layers import default_layers
from simreg_kernels.peers import send

TARGETS = ("representations", "gradients")


class Contender(NamedTuple):
    target: str
    name: str
    # Does whatever precedes the step, and returns the step.
    prepare: Callable[[Batch], Callable[[], object]]


@dataclass(frozen=True)
class Steps:
    model: nn.Module
    guide: nn.Module
    token_budget: float | None
    bf16: bool
    keep_bytes: float | Literal["auto"] = "auto"

    def contenders(self) -> list[Contender]:
        """Within a target, the first is the one that the others must agree with."""
        found = [
            Contender("none", "plain, padded", lambda batch: lambda: self._plain(batch)),
            Contender("none", "plain, length-sorted chunks", self._ours("representations", [], warm=False)),
        ]
        for target in TARGETS:
            found += [
                Contender(target, "textbook", self._textbook(target)),
                Contender(target, "SimReg", self._ours(target, [self.guide], warm=False)),
                Contender(
                    target, "SimReg, keep_bytes=0", self._ours(target, [self.guide], False, replays=True)
                ),
                Contender(target, "SimReg, guide cached", self._ours(target, [self.guide], warm=True)),
            ]
        return found

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type if self.bf16 else "cpu", torch.bfloat16, self.bf16)

    def _on_device(self, batch: Batch) -> Batch:
        return {name: send(value, self.model.device) for name, value in batch.items()}

    def _plain(self, batch: Batch) -> None:
        with self._autocast():
            loss = self.model(**self._on_device(batch)).loss
        loss.backward()

    def _textbook(self, target: str) -> Callable[[Batch], Callable[[], object]]:
        depth = self.model.config.num_hidden_layers
        layers = [layer for layer, _ in default_layers(target, "toward", depth, depth)]

        def step(batch: Batch) -> None:
            with self._autocast():
                loss = textbook_loss(self.model, self.guide, self._on_device(batch), layers, target)
            loss.backward()

        return lambda batch: lambda: step(batch)

    def _ours(
        self, target: str, guides: list[nn.Module], warm: bool, replays: bool = False
    ) -> Callable[[Batch], Callable[[], object]]:
        def prepare(batch: Batch) -> Callable[[], object]:
            # A new one for each step, whose cache is empty unless it is filled here.
            regularizer = Regularizer(
                self.model,
                guides,
                target=target,
                weight=WEIGHT,
                token_budget=self.token_budget,
                keep_bytes=0 if replays else self.keep_bytes,
                copy_head=False,
            )
            with self._autocast():
                # The check of the model is made once in a training run, so it is no part of a step.
                regularizer.loss(_two_other_examples(batch))
                if warm:
                    regularizer.prefetch(batch)
            return self._autocast()(lambda: regularizer.backward(batch))

        return prepare


def _two_other_examples(batch: Batch) -> Batch:
    """The shortest and the longest, with other labels, so that the cache takes them for other examples."""
    rows = batch["attention_mask"].sum(1).argsort()[[0, -1]]
    return {name: value[rows] for name, value in batch.items()} | {
        "labels": (batch["labels"][rows] + 1) % CLASSES
    }
