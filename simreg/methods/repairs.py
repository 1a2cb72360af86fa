"""Repairs that can be taken in part: share 0 is the baseline, and share 1 the whole of a method's work."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from simreg.data.logits import decisions, leads
from simreg.models.head import has_sigmoids
from simreg.support.storage.layout import LOG_FILE, NOTES

if TYPE_CHECKING:
    from simreg.data.examples import Examples
    from simreg.data.word_list import WordSet
    from simreg.training.stages.stage import Stage
    from simreg.training.stages.trained import Trained
    from simreg.verdict.choice import Point

# The name of the copies whose words were kept from training.
UNLISTED = "unlisted_gap"
# The fraction of the rows, those nearest to a tie, that a blend may answer otherwise than both of its ends.
_CLOSE = 0.15

# Given a share, a set and places in it.
Logits = Callable[[float, "Examples", np.ndarray], np.ndarray]


class Repair:
    """This one changes nothing. The logits that it has computed are kept."""

    # Added to its method's name.
    suffix = ""
    # The shares to try, where scoring one costs nothing.
    shares: Sequence[float] | None = None
    is_threshold = False

    def __init__(self, baseline: Trained) -> None:
        self.baseline = baseline
        # By share and data set: the logits, and which rows have them yet.
        self._known: dict[tuple[float, str], tuple[np.ndarray, np.ndarray]] = {}

    def identity(self) -> Any:
        return [type(self).__name__, self.baseline.key]

    def offsets(self, share: float) -> np.ndarray:
        """How far it moves the threshold."""
        return np.zeros(self.baseline.classes)

    def model(self, share: float) -> torch.nn.Module:
        return _merged(self.baseline)

    def save(self, share: float, folder: Path) -> None:
        model = self.model(share)
        self.baseline.spec.save(model, model.state_dict(), folder)

    def logits(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        blank = np.zeros((len(examples), self.baseline.classes), np.float32), np.zeros(len(examples), bool)
        logits, is_known = self._known.setdefault((share, examples.fingerprint), blank)
        new = places[~is_known[places]]
        if len(new):
            logits[new], is_known[new] = self._compute(share, examples, new), True
        return logits[places]

    def interpolated(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        """One pass serves all shares. It is close for a model that was trained from the baseline."""
        start, end = (self.logits(each, examples, places) for each in (0.0, 1.0))
        return start + share * (end - start)

    def nearly_exact(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        """As `interpolated`, but the model itself answers the rows whose answer can change."""
        logits = self.interpolated(share, examples, places)
        spec: Any = self.baseline.spec
        sigmoids = has_sigmoids(spec.config)
        start, end = (decisions(self.logits(each, examples, places), sigmoids) for each in (0.0, 1.0))
        closeness = leads(logits, sigmoids)
        can_change = (start != end).any(axis=1) | (closeness <= np.quantile(closeness, _CLOSE))
        logits[can_change] = self.logits(share, examples, places[can_change])
        return logits

    def _compute(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        return self.baseline.answers(examples, places)


class Preview(Repair):
    """Shows what a method's training would aim at, in place of a trial. It is never saved."""

    def stages(self, share: float) -> list[Stage]:
        """Those that train toward this share of it."""
        raise NotImplementedError

    def remark(self, own: Point, winner: Point) -> str | None:
        """What the user should know, once the contest is over."""
        return None


class MovedThreshold(Repair):
    shares = tuple(step / 24 for step in range(1, 25))
    is_threshold = True

    def __init__(self, baseline: Trained, offsets: np.ndarray) -> None:
        super().__init__(baseline)
        self._offsets = offsets

    def identity(self) -> Any:
        return [*super().identity(), self._offsets.tolist()]

    def offsets(self, share: float) -> np.ndarray:
        return share * self._offsets

    def save(self, share: float, folder: Path) -> None:
        from simreg.models.last_layer import move_threshold

        super().save(share, folder)
        move_threshold(self.baseline.spec, folder, self.offsets(share))

    def _compute(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        return super()._compute(share, examples, places) + self.offsets(share)


class Blend(Repair):
    """(1 − share) × the baseline's weights + share × the repaired model's, as in WiSE-FT."""

    def __init__(self, baseline: Trained, repaired: Trained) -> None:
        super().__init__(baseline)
        self._repaired = repaired

    def identity(self) -> Any:
        return ["blend", self.baseline.key, self._repaired.key]

    def save(self, share: float, folder: Path) -> None:
        from simreg.models.lora import ADAPTER, blend_adapters

        model, own = self.model(share), self._repaired
        own.spec.save(model, model.state_dict(), folder)
        adapter = own.folder / ADAPTER
        if adapter.is_dir():
            # A baseline that was trained in full gets an adapter that changes nothing.
            start = own.spec.build(None, own.folder if share == 1 else self.baseline.folder)
            blend_adapters(start, adapter, share, folder / ADAPTER)
        shutil.copy(own.folder / NOTES / LOG_FILE, folder / NOTES)

    @torch.no_grad()
    def model(self, share: float) -> torch.nn.Module:
        if share == 1:
            return _merged(self._repaired)
        model, end = _merged(self.baseline), _merged(self._repaired).state_dict()
        # Tied weights appear under several names, and must move once.
        for name, tensor in {id(v): (k, v) for k, v in model.state_dict(keep_vars=True).items()}.values():
            if tensor.is_floating_point():
                tensor.lerp_(end[name], share)
        return model

    def _compute(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        if share == 0:
            return super()._compute(share, examples, places)
        own = self._repaired
        return (
            own.logits(examples, places) if share == 1 else own.predict(self.model(share), examples, places)
        )


class OneEmbedding(Repair):
    """Another repair, and then one embedding for the listed words."""

    def __init__(self, inner: Repair, sets: Sequence[WordSet]) -> None:
        from simreg.models.tying import Tying

        super().__init__(inner.baseline)
        spec: Any = inner.baseline.spec
        self._inner, self._sets, self._tying = inner, sets, Tying(spec, sets)
        if isinstance(inner, Blend):
            self.suffix = " + one-embedding"
        else:
            self.shares = (1.0,)

    def identity(self) -> Any:
        return [self._inner.identity(), self._sets]

    def model(self, share: float) -> torch.nn.Module:
        return self._tying.applied_to(self._inner.model(share))

    def save(self, share: float, folder: Path) -> None:
        model = self.model(share)
        self._tying.spec.save(model, model.state_dict(), folder)

    def _compute(self, share: float, examples: Examples, places: np.ndarray) -> np.ndarray:
        """Words kept from training stand for those that nobody listed, and keep their embeddings."""
        is_tied = np.array(
            [
                examples.name != UNLISTED and self._tying.changes(each)
                for each in examples.texts_of("first", places)
            ]
        )
        logits = np.empty((len(places), self.baseline.classes), np.float32)
        logits[~is_tied] = self._inner.logits(share, examples, places[~is_tied])
        if is_tied.any():
            tied = replace(self.baseline, spec=self._tying.spec)
            logits[is_tied] = tied.predict(self.model(share), examples, places[is_tied])
        return logits


def _merged(stage: Trained) -> torch.nn.Module:
    """Blending LoRA's factors would not blend their product."""
    spec: Any = stage.spec
    return spec.with_lora(None).build(None, stage.folder)
