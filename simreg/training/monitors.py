"""DeepSpeed's monitors, kept apart from its engine.

The engine would write to them too, counting in samples, and Weights & Biases drops any point whose count is
lower than the last. For the same reason each stage is a run of its own there.
"""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simreg.training import world

# The config's sections, and the package that each needs.
PACKAGES = {"tensorboard": "tensorboard", "csv_monitor": "csv", "wandb": "wandb", "comet": "comet_ml"}
_WRITE_FILES = ("tensorboard", "csv_monitor")


class Monitors:
    def __init__(self, sections: Mapping[str, dict[str, Any]], run: Path, stage: str) -> None:
        from deepspeed.monitor.config import get_monitor_config
        from deepspeed.monitor.monitor import MonitorMaster

        places = {name: {"output_path": str(run), "job_name": name} for name in _WRITE_FILES}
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
