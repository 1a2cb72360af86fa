"""The last two checkpoints of a stage in progress, each with checksums that show when it is damaged."""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from simreg.errors import InputError
from simreg.support.console import say
from simreg.support.ranks import world
from simreg.support.storage.files import read_json, write_json
from simreg.support.storage.layout import MANIFEST_FILE
from simreg.support.storage.own_files import OwnFiles
from simreg.training.ds_config import load_without_code
from simreg.training.engine import Engine
from simreg.training.stopping import Score, Stopping

_KEPT = 2
_BEST_FILE = "best.pt"


class Checkpoints:
    def __init__(self, files: OwnFiles, folder: Path) -> None:
        self._files, self._folder = files, folder
        self._newest = world.on_first(self._newest_whole)

    def save(self, engine: Engine, step: int, state: Tensor, stopping: Stopping) -> None:
        target = self._folder / f"step-{step:09d}"
        draft = world.on_first(self._files.new_draft)
        try:
            engine.save_checkpoint(draft)
            world.on_first(lambda: self._finish(draft, target, step, state, stopping))
        except Exception:
            # On a full disk, the half that was written only takes room.
            shutil.rmtree(draft, ignore_errors=True)
            raise

    def restore(self, engine: Engine, initial: Tensor, stopping: Stopping) -> tuple[int, Tensor]:
        """Load the newest whole checkpoint, if there is one. Returns the steps done and the stage's state."""
        newest = self._newest
        if newest is None:
            return 0, initial
        manifest = read_json(newest / MANIFEST_FILE)
        if manifest["ranks"] != world.size() and engine.has_sharded_state:
            raise InputError(
                f"{newest} was saved by {manifest['ranks']} ranks and this run has {world.size()}. Launch "
                f"{manifest['ranks']} again, or delete {self._folder} to train this stage from its start."
            )
        engine.load_checkpoint(newest)
        stopping.scores = [Score(*each) for each in manifest.get("scores", [])]
        if world.rank() == 0 and _BEST_FILE in manifest["files"]:
            stopping.best = load_without_code(str(newest / _BEST_FILE))
        return manifest["step"], initial.new_tensor(manifest["state"]) if "state" in manifest else initial

    def _finish(self, draft: Path, target: Path, step: int, state: Tensor, stopping: Stopping) -> None:
        if stopping.best:
            torch.save(stopping.best, draft / _BEST_FILE)
        manifest = {"step": step, "ranks": world.size(), "state": state.tolist(), "scores": stopping.scores}
        write_json(draft / MANIFEST_FILE, manifest | {"files": _checksums(draft.glob("*.pt"))})
        self._files.publish(draft, target)
        self._files.remove(*[folder for folder in self._saved() if folder <= target][_KEPT:])

    def _saved(self) -> list[Path]:
        folders = {each.parent for each in self._files.within(self._folder)}
        return sorted((each for each in folders if each.match("step-*")), reverse=True)

    def _newest_whole(self) -> Path | None:
        for folder in self._saved():
            try:
                listed = read_json(folder / MANIFEST_FILE)["files"]
                if listed == _checksums(folder / name for name in listed):
                    return folder
            except (InputError, FileNotFoundError):
                pass
            say(
                f"warning: the checkpoint {folder} is damaged. "
                "Going on from the one before, or from the start."
            )
        return None


def _checksums(paths: Iterable[Path]) -> dict[str, Any]:
    checksums = {}
    for path in paths:
        with path.open("rb") as file:
            checksums[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums
