"""Repairs that can be taken in part: share 0 is the baseline, and share 1 the whole of the method's work."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch

from simreg.storage.layout import LOG_FILE, NOTES

if TYPE_CHECKING:
    from simreg.data.examples import Examples
    from simreg.stages.trained import Trained


# The share of the rows, those nearest to a tie, that a blend may answer otherwise than both of its ends.
_CLOSE = 0.15


class Scalable(Protocol):
    def logits(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray: ...


class Repair(Scalable, Protocol):
    def identity(self) -> Any: ...

    def save(self, share: float, folder: Path) -> None: ...


class Blend:
    """(1 − share) × the baseline's weights + share × the repaired model's, as in WiSE-FT."""

    def __init__(self, baseline: Trained, repaired: Trained) -> None:
        self._baseline, self._repaired = baseline, repaired
        # By share and data set: the logits, and which rows have them yet.
        self._known: dict[tuple[float, str], tuple[np.ndarray, np.ndarray]] = {}

    def identity(self) -> Any:
        return ["blend", self._baseline.key, self._repaired.key]

    def logits(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        if share == 0:
            return self._baseline.logits(examples)[places]
        blank = np.zeros((len(examples), self._repaired.classes), np.float32), np.zeros(len(examples), bool)
        logits, is_known = self._known.setdefault((share, examples.fingerprint), blank)
        if len(new := places[~is_known[places]]):
            is_known[new] = True
            own = self._repaired
            logits[new] = (
                own.logits(examples, new) if share == 1 else own.predict(self.model(share), examples, new)
            )
        return logits[places]

    def near(self) -> Blend:
        """For a search. The logits that it computes exactly are kept here too."""
        near = NearBlend(self._baseline, self._repaired)
        near._known = self._known
        return near

    def save(self, share: float, folder: Path) -> None:
        from simreg.models.lora import ADAPTER, blend_adapters

        model, own = self.model(share), self._repaired
        own.learner.save(model, model.state_dict(), folder)
        if (adapter := own.folder / ADAPTER).is_dir():
            # A baseline that was trained in full gets an adapter that changes nothing.
            start = own.learner.build(None, own.folder if share == 1 else self._baseline.folder)
            blend_adapters(start, adapter, share, folder / ADAPTER)
        shutil.copy(own.folder / NOTES / LOG_FILE, folder / NOTES)

    @torch.no_grad()
    def model(self, share: float) -> torch.nn.Module:
        if share == 1:
            return _merged(self._repaired)
        model, end = _merged(self._baseline), _merged(self._repaired).state_dict()
        # Tied weights appear under several names, and must move once.
        for name, tensor in {id(v): (k, v) for k, v in model.state_dict(keep_vars=True).items()}.values():
            if tensor.is_floating_point():
                tensor.lerp_(end[name], share)
        return model


class RoughBlend(Blend):
    """Blends the logits, which takes one pass for all shares. It is close for a model near its baseline."""

    def logits(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        start, end = super().logits(0, examples, places), super().logits(1, examples, places)
        return start + share * (end - start)


class NearBlend(RoughBlend):
    """As `RoughBlend`, but it runs the blended weights on the rows whose answer can change."""

    def logits(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        logits, ends = (
            super().logits(share, examples, places),
            [Blend.logits(self, t, examples, places) for t in (0, 1)],
        )
        leads = np.diff(np.sort(logits, axis=1)[:, -2:], axis=1)[:, 0]
        can_change = (ends[0].argmax(axis=1) != ends[1].argmax(axis=1)) | (
            leads <= np.quantile(leads, _CLOSE)
        )
        logits[can_change] = Blend.logits(self, share, examples, places[can_change])
        return logits


def _merged(stage: Trained) -> torch.nn.Module:
    """Blending LoRA's factors would not blend their product."""
    learner: Any = stage.learner
    return learner.with_lora(None).build(None, stage.folder)
