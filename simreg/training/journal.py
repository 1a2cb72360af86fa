"""One line of measurements per step, in a file and on DeepSpeed's monitors."""

import json
import resource
import sys
import time
from pathlib import Path

import torch

from simreg.regularizer import StepStats
from simreg.training import world
from simreg.training.engine import Engine


class Journal:
    def __init__(self, path: Path, stage: str, engine: Engine, steps_done: int) -> None:
        self._path, self._stage, self._engine = path, stage, engine
        if world.rank() == 0:
            # Steps after the last checkpoint are about to run again.
            lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
            with path.open("ab") as file:
                file.truncate(sum(map(len, lines[:steps_done])))
        self._last_time = time.perf_counter()

    def record(
        self, step: int, stats: StepStats, tokens: int, learning_rate: float, weight: float | None
    ) -> str:
        """Returns a remark for the progress bar."""
        similarity = stats.similarity.tolist()
        started, self._last_time = self._last_time, time.perf_counter()
        values = {
            "loss": stats.loss.item(),
            "cross_entropy": stats.cross_entropy.item(),
            "lr": learning_rate,
            "tokens_per_second": round(tokens / (self._last_time - started)),
            "peak_memory_bytes": peak_memory_bytes(),
        }
        if world.rank() == 0:
            regularized = {"similarity": similarity, "weight": weight} if similarity else {}
            with self._path.open("a") as file:
                file.write(json.dumps({"step": step} | values | regularized) + "\n")
            values |= {f"similarity_{pair}": value for pair, value in enumerate(similarity)}
            self._engine.monitor(step, {f"{self._stage}/{name}": value for name, value in values.items()})
        remark = f"cross-entropy {values['cross_entropy']:.3f}"
        return f"{remark}  similarity {sum(similarity) / len(similarity):.2f}" if similarity else remark


def peak_memory_bytes() -> int:
    if world.device().type == "cuda":
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
