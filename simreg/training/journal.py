"""One line of measurements per step, in a file and on DeepSpeed's monitors."""

import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

import torch

from simreg.regularizer import StepStats
from simreg.training import world
from simreg.training.monitors import Monitors


class Journal:
    def __init__(self, path: Path, monitors: Monitors, layers: list[Any], steps_done: int) -> None:
        """`layers` are the (model, guide) pairs that the similarities belong to."""
        self._path, self._monitors, self._layers = path, monitors, layers
        world.on_first(lambda: self._rewind(steps_done))
        self._last_time = time.perf_counter()

    def record(self, step: int, stats: StepStats, tokens: int, **settings: float | None) -> str:
        """Returns a remark for the progress bar. A setting that is None is left out."""
        similarity = stats.similarity.tolist()
        started, self._last_time = self._last_time, time.perf_counter()
        values = {
            "loss": stats.loss.item(),
            "cross_entropy": stats.cross_entropy.item(),
            "tokens_per_second": round(tokens / (self._last_time - started)),
            "peak_memory_bytes": world.largest(peak_memory_bytes()),
        } | {name: value for name, value in settings.items() if value is not None}
        if world.rank() == 0:
            regularized = {"similarity": similarity, "layers": self._layers} if similarity else {}
            with self._path.open("a") as file:
                file.write(json.dumps({"step": step} | values | regularized) + "\n")
            names = (f"similarity_{own}_{other}" for own, other in self._layers)
            self._monitors.write(step, values | dict(zip(names, similarity, strict=False)))
        remark = f"cross-entropy {values['cross_entropy']:.3f}"
        return f"{remark}  similarity {sum(similarity) / len(similarity):.2f}" if similarity else remark

    def _rewind(self, steps_done: int) -> None:
        """Steps after the last checkpoint will run again, and a full disk may have left half a line."""
        with self._path.open("a+b") as file:
            file.seek(0)
            kept = (line for line in file if line.endswith(b"}\n") and json.loads(line)["step"] <= steps_done)
            file.truncate(sum(map(len, kept)))


def peak_memory_bytes() -> int:
    if world.device().type == "cuda":
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
