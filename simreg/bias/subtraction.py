"""The model that `subtract` leaves: a baseline and a bias model in one folder, and how to combine them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from simreg.bias.overlap_network import OverlapLearner
from simreg.data.examples import Examples
from simreg.models.learner import Learner, predict_logits
from simreg.models.transformer import TransformerLearner
from simreg.stages.trained import Trained
from simreg.storage.files import read_json, write_json
from simreg.storage.layout import NOTES, SUBTRACT_FILE

BASELINE, _BIAS, _WORD_VECTORS = "baseline", "bias", "word-vectors"


def subtracted(baseline: np.ndarray, bias: np.ndarray, strength: float) -> np.ndarray:
    return log_softmax(baseline, axis=1) - strength * log_softmax(bias, axis=1)


def save_subtraction(baseline: Trained, bias: Trained, strength: float, folder: Path) -> None:
    for name, model in ((BASELINE, baseline), (_BIAS, bias)):
        model.files.copy(model.folder, folder / name, leaving_out=[f"{NOTES}/*"])
    if isinstance(bias.learner, OverlapLearner):
        source = bias.learner.untrained_model()
        bias.learner.embedder.save(source, source.state_dict(), folder / _WORD_VECTORS)
    write_json(folder / SUBTRACT_FILE, {"strength": strength})


@dataclass(frozen=True)
class SubtractedBias:
    """The bias model in such a folder."""

    folder: Path
    allow_code: bool

    def taken_off(self, logits: np.ndarray, examples: Examples) -> np.ndarray:
        is_overlap = (self.folder / _WORD_VECTORS).is_dir()
        source = self.folder / (_WORD_VECTORS if is_overlap else _BIAS)
        found = TransformerLearner.open(str(source), examples, allow_code=self.allow_code)
        learner: Learner = OverlapLearner(found) if is_overlap else found
        model, feed = learner.build(None, self.folder / _BIAS), learner.feed(examples)
        strength = read_json(self.folder / SUBTRACT_FILE)["strength"]
        return subtracted(logits, predict_logits(model, feed, logits.shape[1], _BIAS), strength)
