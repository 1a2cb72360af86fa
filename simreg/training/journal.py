"""One checked line of measurements per step, in a file and on the monitors."""

import json
import math
import resource
import sys
import time
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from simreg.errors import InputError
from simreg.step import REPLAY_ADVICE, Outcome
from simreg.support.ranks import world
from simreg.training.engine import NonFiniteGradient
from simreg.training.monitors import Monitors


class Entry(NamedTuple):
    """A step whose results may still be on the device."""

    step: int
    outcome: Outcome
    # If it is not finite on any rank, the update has spoilt the weights.
    gradient_norm: Tensor
    tokens: int
    # One that is None is left out of the log.
    settings: dict[str, float | None]


class LostDigits(ArithmeticError):
    """Unbiased CKA met a row that needs float64, so the updates since the last checkpoint are not exact."""


class Journal:
    """Reads the steps' results in groups, with one wait for the device, and checks them as it writes them."""

    def __init__(
        self, path: Path, monitors: Monitors, layers: list[Any], steps_done: int, has_labels: bool = True
    ) -> None:
        """`layers` are the (model, guide) pairs that the similarities belong to."""
        self._path, self._monitors, self._layers = path, monitors, layers
        self._shown = "cross_entropy" if has_labels else "loss"
        world.on_first(lambda: self._rewind(steps_done))
        self._last_time = time.perf_counter()
        self.unread: list[Entry] = []
        # For the progress bar.
        self.remark = ""

    def read(self) -> None:
        """Raises at the first step that must not be kept."""
        entries, self.unread, lines = self.unread, [], []
        on_host = _on_host(entries)
        started, self._last_time = self._last_time, time.perf_counter()
        shared = {
            "tokens_per_second": round(sum(each.tokens for each in entries) / (self._last_time - started)),
            "peak_memory_bytes": world.largest(peak_memory_bytes()),
        }
        try:
            for entry, (norm, loss, cross_entropy, similarity, mismatches, doubts) in zip(
                entries, on_host, strict=True
            ):
                if any(mismatches):
                    raise InputError(REPLAY_ADVICE)
                if not math.isfinite(norm[0] + loss[0]):
                    raise NonFiniteGradient(entry.step)
                if any(doubts):
                    raise LostDigits
                values = {"loss": loss[0]} | (
                    {"cross_entropy": cross_entropy[0]} if self._shown != "loss" else {}
                )
                values |= shared | {
                    name: value for name, value in entry.settings.items() if value is not None
                }
                lines.append(self._line(entry.step, values, similarity))
        finally:
            if world.rank() == 0:
                with self._path.open("a") as file:
                    file.writelines(lines)
                self._monitors.send()

    def _line(self, step: int, values: dict[str, float], similarity: list[float]) -> str:
        if world.rank() == 0:
            names = (f"similarity_{own}_{other}" for own, other in self._layers)
            self._monitors.note(step, values | dict(zip(names, similarity, strict=False)))
        self.remark = f"{self._shown.replace('_', '-')} {values[self._shown]:.3f}"
        if similarity:
            self.remark += f"  similarity {sum(similarity) / len(similarity):.2f}"
        regularized = {"similarity": similarity, "layers": self._layers} if similarity else {}
        return json.dumps({"step": step} | values | regularized) + "\n"

    def _rewind(self, steps_done: int) -> None:
        """Steps after the last checkpoint will run again, and a full disk may have left half a line."""
        with self._path.open("a+b") as file:
            file.seek(0)
            kept = (line for line in file if line.endswith(b"}\n") and json.loads(line)["step"] <= steps_done)
            file.truncate(sum(map(len, kept)))


def _on_host(entries: list[Entry]) -> list[list[list[float]]]:
    """For each entry, its norm, loss, cross-entropy, similarities, mismatches and doubts."""
    groups = [
        [[norm], [stats.loss], [stats.cross_entropy], [stats.similarity], mismatches, doubts]
        for _, (stats, mismatches, doubts), norm, *_ in entries
    ]
    tensors = [each.flatten().float() for group in groups for part in group for each in part]
    numbers = iter(torch.cat(tensors).tolist() if tensors else ())
    return [[[*islice(numbers, sum(each.numel() for each in part))] for part in group] for group in groups]


def peak_memory_bytes() -> int:
    if world.device().type == "cuda":
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
