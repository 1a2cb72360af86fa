"""Repairs that can be taken in part: share 0 is the baseline, and share 1 the whole of the method's work."""

import shutil
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from simreg.bias.subtraction import save_subtraction, subtracted
from simreg.data.examples import Examples
from simreg.models.lora import ADAPTER, blend_adapters
from simreg.models.transformer import TransformerLearner
from simreg.stages.trained import Trained
from simreg.storage.layout import LOG_FILE, NOTES


class Repair(Protocol):
    baseline: Trained

    def identity(self) -> Any: ...

    def logits(self, share: float, examples: Examples) -> np.ndarray: ...

    def save(self, share: float, folder: Path) -> None: ...


class Blend:
    """(1 − share) × the baseline's weights + share × the debiased model's, as in WiSE-FT."""

    def __init__(self, baseline: Trained, debiased: Trained) -> None:
        self.baseline, self._debiased = baseline, debiased
        self._logits: dict[tuple[float, str], np.ndarray] = {}

    def identity(self) -> Any:
        return ["blend", self.baseline.key, self._debiased.key]

    def logits(self, share: float, examples: Examples) -> np.ndarray:
        if share in (0, 1):
            return (self._debiased if share else self.baseline).logits(examples)
        if (key := (share, examples.fingerprint)) not in self._logits:
            self._logits[key] = self._debiased.predict(self._model(share), examples)
        return self._logits[key]

    def save(self, share: float, folder: Path) -> None:
        model = self._model(share)
        self._debiased.learner.save(model, model.state_dict(), folder)
        if (adapter := self._debiased.folder / ADAPTER).is_dir():
            # A baseline that was trained in full gets an adapter that changes nothing.
            start = self._debiased.learner.build(None, self.baseline.folder)
            blend_adapters(start, adapter, share, folder / ADAPTER)
        shutil.copy(self._debiased.folder / NOTES / LOG_FILE, folder / NOTES)

    @torch.no_grad()
    def _model(self, share: float) -> nn.Module:
        model, end = _merged(self.baseline), _merged(self._debiased).state_dict()
        # Tied weights appear under several names, and must move once.
        for name, tensor in {id(v): (k, v) for k, v in model.state_dict(keep_vars=True).items()}.values():
            if tensor.is_floating_point():
                tensor.lerp_(end[name], share)
        return model


def _merged(stage: Trained) -> nn.Module:
    """Blending LoRA's factors would not blend their product."""
    assert isinstance(stage.learner, TransformerLearner)
    return stage.learner.with_lora(None).build(None, stage.folder)


class Subtraction:
    def __init__(self, baseline: Trained, bias: Trained, strength: float) -> None:
        self.baseline, self._bias, self._strength = baseline, bias, strength

    def identity(self) -> Any:
        return ["subtract", self.baseline.key, self._bias.key, self._strength]

    def logits(self, share: float, examples: Examples) -> np.ndarray:
        return subtracted(self.baseline.logits(examples), self._bias.logits(examples), share * self._strength)

    def save(self, share: float, folder: Path) -> None:
        save_subtraction(self.baseline, self._bias, share * self._strength, folder)
