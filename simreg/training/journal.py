"""One checked line of measurements per step, in a file and on DeepSpeed's monitors."""

import importlib
import json
import math
import resource
import sys
import time
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from simreg.errors import InputError
from simreg.ranks import world
from simreg.regularizer.owned import Outcome
from simreg.regularizer.step import REPLAY_ADVICE
from simreg.training.engine import NonFiniteGradient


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
        self, path: Path, monitors: "Monitors", layers: list[Any], steps_done: int, has_labels: bool = True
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

    def _line(self, step: int, values: dict[str, float], similarity: list[float]) -> str:
        if world.rank() == 0:
            names = (f"similarity_{own}_{other}" for own, other in self._layers)
            self._monitors.write(step, values | dict(zip(names, similarity, strict=False)))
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


class Monitors:
    """DeepSpeed's monitors, kept apart from its engine.

    The engine would write to them too, counting in samples, and Weights & Biases drops any point whose count
    is lower than the last. For the same reason each stage is a run of its own there.
    """

    def __init__(self, sections: Mapping[str, dict[str, Any]], run: Path, stage: str) -> None:
        from deepspeed.monitor.config import get_monitor_config
        from deepspeed.monitor.monitor import MonitorMaster

        places = {
            name: {"output_path": str(run), "job_name": name} for name in ("tensorboard", "csv_monitor")
        }
        config = {name: places.get(name, {}) | section for name, section in sections.items()}
        self._master, self._stage = MonitorMaster(get_monitor_config(config)), stage
        self._wandb = importlib.import_module("wandb") if "wandb" in sections and world.rank() == 0 else None
        if self._wandb:
            self._wandb.run.name = f"{run.name}/{stage}"

    def write(self, step: int, values: Mapping[str, float]) -> None:
        self._master.write_events([(f"{self._stage}/{name}", value, step) for name, value in values.items()])

    def close(self) -> None:
        if self._master.tb_monitor:
            self._master.tb_monitor.summary_writer.close()
        if self._wandb:
            self._wandb.finish()
