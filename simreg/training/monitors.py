"""Where else a stage's log goes: the recipe's `report_to`, and the monitors of a DeepSpeed file."""

import importlib
import os
import time
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from simreg.errors import InputError
from simreg.support.ranks import world

# The sections of a DeepSpeed file, and the package that each needs.
MONITORS = {"tensorboard": "tensorboard", "csv_monitor": "csv", "wandb": "wandb", "comet": "comet_ml"}
_PROJECT = "simreg"
Sections = Mapping[str, dict[str, Any]]


def sections_for(report_to: Sequence[str], of_file: Sections) -> Sections:
    """Where a DeepSpeed file has the same monitor, its settings hold."""
    own = {"wandb": {"project": os.environ.get("WANDB_PROJECT", _PROJECT)}}
    sections = {name: {"enabled": True} | own.get(name, {}) for name in report_to} | dict(of_file)
    for name in sections:
        if find_spec(package := MONITORS.get(name, name)) is None:
            raise InputError(f"Logging to {name} needs a package. Run: pip install {package}")
    return sections


class Monitors:
    """DeepSpeed's monitors, kept apart from its engine, and MLflow, which it lacks.

    The engine would write to them too, counting in samples, and Weights & Biases drops any point whose count
    is lower than the last. For the same reason each stage is a run of its own there.
    """

    def __init__(self, sections: Sections, run: Path, stage: str) -> None:
        self._stage, self._points = stage, list[tuple[str, float, int]]()
        self._master: Any = None
        self._wandb: Any = None
        self._mlflow: Any = None
        world.on_first(lambda: self._connect(sections, run) if sections else None)

    def _connect(self, sections: Sections, run: Path) -> None:
        from deepspeed.monitor.config import get_monitor_config
        from deepspeed.monitor.monitor import MonitorMaster

        places = {
            name: {"output_path": str(run), "job_name": name} for name in ("tensorboard", "csv_monitor")
        }
        config = {name: places.get(name, {}) | sections[name] for name in sections.keys() & MONITORS}
        title = f"{run.name}/{self._stage}"
        try:
            self._master = MonitorMaster(get_monitor_config(config))
            if "wandb" in sections:
                self._wandb = importlib.import_module("wandb")
                self._wandb.run.name = title
            if "mlflow" in sections:
                self._mlflow = _MlflowRun(title)
        except Exception as error:
            # Each has errors of its own for a missing login or an unreachable server.
            raise InputError(f"Cannot log to {' and '.join(sections)}: {error}") from None

    def note(self, step: int, values: Mapping[str, float]) -> None:
        self._points += [(f"{self._stage}/{name}", value, step) for name, value in values.items()]

    def send(self) -> None:
        points, self._points = self._points, []
        for each in filter(None, (self._master, self._mlflow)):
            each.write_events(points)

    def close(self) -> None:
        if self._master and self._master.tb_monitor:
            self._master.tb_monitor.summary_writer.close()
        for each in filter(None, (self._wandb, self._mlflow)):
            each.finish()


class _MlflowRun:
    """MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME say where. It leaves a caller's active run alone."""

    def __init__(self, title: str) -> None:
        self._mlflow, name = importlib.import_module("mlflow"), os.getenv("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        self._client = self._mlflow.MlflowClient()
        known = self._client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else self._client.create_experiment(name)
        self._id = self._client.create_run(experiment, run_name=title).info.run_id

    def write_events(self, points: list[tuple[str, float, int]]) -> None:
        now = int(1000 * time.time())
        metrics = [self._mlflow.entities.Metric(name, value, now, step) for name, value, step in points]
        self._client.log_batch(self._id, metrics)

    def finish(self) -> None:
        self._client.set_terminated(self._id)
