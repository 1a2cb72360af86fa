"""Whether a guide has earned the default weight, which drowns the labels unless the guide has learnt them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from simreg.errors import InputError
from simreg.step.batch import Batch, Criterion, has_no_rows
from simreg.step.chunking import Budget
from simreg.step.device import kernels_for
from simreg.step.guide import GuideReader
from simreg.step.ranks import Ranks
from simreg_kernels.peers import gather_numbers

GENTLE_WEIGHT = 0.1
# It is judged once, when so many steps and examples have passed. So few do the model no lasting harm.
_STEPS, _EXAMPLES = 8, 256
# Its balanced accuracy must have come this far on the way from chance to 1.
_LEAST_SKILL = 0.2


class Probation:
    """Only a class for each example can show what a guide knows, so other labels leave it its weight."""

    def __init__(self, guide: GuideReader, criterion: Criterion | None) -> None:
        self._guide, self._criterion = guide, criterion
        self._batches: list[Batch] = []
        self._steps = self._examples = 0
        self.is_over = False

    def has_failed(self, entries: Mapping[str, Any], ranks: Ranks, budget: Budget) -> bool:
        """Takes note of a step's batch. Every rank must call it, and all get the same answer."""
        device, count = self._guide.network.device, 0
        if not has_no_rows(entries):
            batch = self._guide.parse(entries, self._criterion)
            count, room = len(batch), _EXAMPLES - sum(map(len, self._batches))
            if room > 0 and batch.labels.ndim == 1 and not batch.labels.is_floating_point():
                self._batches.append(batch.take(range(min(count, room))))
        self._steps += 1
        self._examples += sum(each for (each,) in gather_numbers([count], ranks.group, device))
        self.is_over = self._steps >= _STEPS and self._examples >= _EXAMPLES
        if not self.is_over:
            return False
        batches, self._batches = self._batches, []
        skills = gather_numbers([self._skill(batches, budget)], ranks.group, device)
        return sum(each for (each,) in skills) < _LEAST_SKILL * ranks.size

    def _skill(self, batches: list[Batch], budget: Budget) -> float:
        if not batches:
            return 1.0
        labels = torch.cat([each.labels.cpu() for each in batches])
        classes = labels[labels >= 0].unique()
        if len(classes) < 2:
            return 1.0
        answers = torch.cat([self._answers(chunk) for each in batches for chunk in each.chunks(budget)])
        recall = sum(float((answers[labels == each] == each).double().mean()) for each in classes)
        return (recall - 1) / (len(classes) - 1)

    def _answers(self, chunk: Batch) -> Tensor:
        """-1 from a guide that is no classifier."""
        network = self._guide.network
        with torch.no_grad(), network.evaluating(), kernels_for(network.module, 0):
            output = network.module(**chunk.to(network.device).inputs)
        try:
            logits = network.logits_of(output).cpu()
        except InputError:
            return torch.full((len(chunk),), -1)
        if logits.numel() == len(chunk):
            return (logits.flatten() > 0).long()
        return logits.argmax(1) if logits.ndim == 2 else torch.full((len(chunk),), -1)
