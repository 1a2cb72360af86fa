"""A finished stage: its folder, the key that says what decided its weights, and its logits."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from torch import nn

from simreg.data.examples import Examples
from simreg.models.lower_states import Frozen
from simreg.models.spec import ModelSpec, predict_logits
from simreg.support.ranks import world
from simreg.support.storage.files import read_json, write_json
from simreg.support.storage.layout import NOTES, STAGE_FILE, logits_file
from simreg.support.storage.own_files import OwnFiles


@dataclass(frozen=True)
class Trained:
    name: str
    spec: ModelSpec
    folder: Path
    # Differs whenever the weights would.
    key: str
    classes: int
    files: OwnFiles
    token_budget: int | None = None
    is_read_only: bool = False
    frozen: Frozen | None = None

    def load(self) -> nn.Module:
        return self.spec.build(None, self.folder)

    def logits(self, examples: Examples, rows: np.ndarray | None = None) -> np.ndarray:
        """Kept beside the model, for later stages, other runs and the report."""
        subject = examples.fingerprint if rows is None else fingerprint(examples.fingerprint, rows)
        path = logits_file(self.folder, subject)
        if world.on_first(path.exists):
            return np.load(path)
        logits = self.predict(self.load(), examples, rows)
        if not self.is_read_only:
            world.on_first(lambda: self._keep(path, logits))
        return logits

    def answers(self, examples: Examples, places: np.ndarray) -> np.ndarray:
        """Some rows of the logits of a whole set."""
        return self.logits(examples)[places]

    def _keep(self, path: Path, logits: np.ndarray) -> None:
        with self.files.writing(path) as draft:
            np.save(draft, logits)

    def predict(self, model: nn.Module, examples: Examples, rows: np.ndarray | None = None) -> np.ndarray:
        """`model` is this stage's, or a blend of it with another."""
        collator = self.spec.collator(examples)
        return predict_logits(model, collator, self.classes, self.name, rows, self.token_budget, self.frozen)

    @contextmanager
    def drafting(self, logits: Mapping[str, np.ndarray], **notes: str) -> Iterator[Path]:
        """A folder to save the model in, which then becomes this stage's."""
        with self.files.drafting(self.folder) as draft:
            (draft / NOTES).mkdir()
            yield draft
            for subject, values in logits.items():
                np.save(logits_file(draft, subject), values)
            record = {"key": self.key, "ranks": world.size(), "device": world.device().type, **notes}
            files = sorted(each.relative_to(draft).as_posix() for each in draft.rglob("*") if each.is_file())
            write_json(draft / NOTES / STAGE_FILE, record | {"files": files})


def is_whole(folder: Path, files: OwnFiles) -> bool:
    """Whether a model that a run wrote still has its files, and its weights are not cut short."""
    own = [each for each in files.within(folder) if not each.match("logits-*.npy")]
    weights = [each for each in own if each.suffix == ".safetensors"]
    try:
        for file in weights:
            safe_open(file, "pt")
    except (OSError, SafetensorError):
        return False
    return bool(weights) and all(map(Path.exists, own))


def stages_in(files: OwnFiles) -> list[Path]:
    """The folders of a run's finished stages, those of its candidates last."""
    found = (each.parents[1] for each in files.within(files.root) if each.match(f"{NOTES}/{STAGE_FILE}"))
    return sorted(found, key=lambda folder: (len(folder.parts), folder))


def key_of(folder: Path) -> str | None:
    file = folder / NOTES / STAGE_FILE
    return read_json(file)["key"] if file.is_file() else None


def fingerprint(*parts: Any) -> str:
    def digest_array(array: np.ndarray) -> str:
        return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=digest_array).encode()).hexdigest()[:32]
