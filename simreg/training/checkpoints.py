"""The last two checkpoints of a stage in progress, each with checksums that show when it is damaged."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from simreg.console import say
from simreg.errors import InputError
from simreg.ranks import world
from simreg.storage.files import draft_of, publish, read_json, remove, write_json
from simreg.training.engine import Engine

_KEPT = 2
_MANIFEST = "manifest.json"


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._newest = world.on_first(self._newest_whole)
        # A stage that began without savings goes on so: they draw other dropout masks and save fewer rows.
        self.with_savings = not self._newest or read_json(self._newest / _MANIFEST).get("with_savings", False)

    def save(self, engine: Engine, step: int, state: np.ndarray) -> None:
        target = self._folder / f"step-{step:09d}"
        draft = world.on_first(lambda: draft_of(target))
        try:
            engine.save_checkpoint(draft)
            world.on_first(lambda: self._finish(draft, target, step, state))
        except Exception:
            # On a full disk, the half that was written only takes room.
            shutil.rmtree(draft, ignore_errors=True)
            raise

    def restore(self, engine: Engine, initial: np.ndarray) -> tuple[int, np.ndarray]:
        """Load the newest whole checkpoint, if there is one. Returns the steps done and the stage's state."""
        if (newest := self._newest) is None:
            return 0, initial
        manifest = read_json(newest / _MANIFEST)
        if manifest["ranks"] != world.size() and engine.has_sharded_state:
            raise InputError(
                f"{newest} was saved by {manifest['ranks']} ranks and this run has {world.size()}. Launch "
                f"{manifest['ranks']} again, or delete {self._folder} to train this stage from its start."
            )
        engine.load_checkpoint(newest)
        return manifest["step"], np.array(manifest.get("state", initial))

    def _finish(self, draft: Path, target: Path, step: int, state: np.ndarray) -> None:
        manifest = {
            "step": step,
            "ranks": world.size(),
            "state": state.tolist(),
            "with_savings": self.with_savings,
        }
        write_json(draft / _MANIFEST, manifest | {"files": _checksums(draft)})
        publish(draft, target)
        for old in [folder for folder in self._saved() if folder <= target][_KEPT:]:
            remove(old)
        for left_by_a_kill in self._folder.glob(".step-*"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)

    def _saved(self) -> list[Path]:
        return sorted(self._folder.glob("step-*"), reverse=True)

    def _newest_whole(self) -> Path | None:
        for folder in self._saved():
            try:
                if read_json(folder / _MANIFEST)["files"] == _checksums(folder):
                    return folder
            except (InputError, FileNotFoundError):
                pass
            say(
                f"warning: the checkpoint {folder} is damaged. "
                "Going on from the one before, or from the start."
            )
        return None


def _checksums(folder: Path) -> dict[str, Any]:
    checksums = {}
    for path in folder.glob("*.pt"):
        with path.open("rb") as file:
            checksums[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums
