"""One line of measurements per step, in a file and on DeepSpeed's monitors."""

import importlib
import json
import resource
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from simreg.ranks import world
from simreg.regularizer import StepStats


class Journal:
    def __init__(
        self, path: Path, monitors: "Monitors", layers: list[Any], steps_done: int, has_labels: bool = True
    ) -> None:
        """`layers` are the (model, guide) pairs that the similarities belong to."""
        self._path, self._monitors, self._layers = path, monitors, layers
        self._shown = "cross_entropy" if has_labels else "loss"
        world.on_first(lambda: self._rewind(steps_done))
        self._last_time = time.perf_counter()

    def record(self, step: int, stats: StepStats, tokens: int, **settings: float | None) -> str:
        """Returns a remark for the progress bar. A setting that is None is left out."""
        similarity = stats.similarity.tolist()
        started, self._last_time = self._last_time, time.perf_counter()
        values = {
            "loss": stats.loss.item(),
            self._shown: getattr(stats, self._shown).item(),
            "tokens_per_second": round(tokens / (self._last_time - started)),
            "peak_memory_bytes": world.largest(peak_memory_bytes()),
        } | {name: value for name, value in settings.items() if value is not None}
        if world.rank() == 0:
            regularized = {"similarity": similarity, "layers": self._layers} if similarity else {}
            with self._path.open("a") as file:
                file.write(json.dumps({"step": step} | values | regularized) + "\n")
            names = (f"similarity_{own}_{other}" for own, other in self._layers)
            self._monitors.write(step, values | dict(zip(names, similarity, strict=False)))
        remark = f"{self._shown.replace('_', '-')} {values[self._shown]:.3f}"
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
