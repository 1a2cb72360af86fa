"""One stage's work, as the training loop is given it."""

from dataclasses import dataclass
from pathlib import Path

from simreg.models.lower_states import Frozen
from simreg.settings import Train
from simreg.storage.own_files import OwnFiles
from simreg.training.batches import Batches
from simreg.training.ds_config import DeepSpeedConfig


@dataclass(frozen=True)
class Job:
    name: str
    batches: Batches
    settings: Train
    deepspeed: DeepSpeedConfig
    files: OwnFiles
    # Holds the log and the checkpoints until the stage is finished.
    work: Path
    frozen: Frozen | None = None
