"""Files and folders that appear whole or not at all."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from simreg.data.writer import replacing
from simreg.errors import InputError


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise InputError(
            f"{path} is damaged: it is not JSON. Restore it, or choose another `output`."
        ) from None


def draft_of(folder: Path) -> Path:
    """An empty place beside `folder`, to fill and then `publish`."""
    draft = folder.with_name(f".{folder.name}.part")
    remove(draft)
    draft.mkdir(parents=True)
    return draft


def publish(draft: Path, folder: Path) -> None:
    for path in draft.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    remove(folder)
    draft.rename(folder)


def remove(folder: Path) -> None:
    """Renamed first, so that a kill halfway leaves no folder that looks whole."""
    doomed = folder.with_name(f".{folder.name}.old")
    shutil.rmtree(doomed, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder.rename(doomed))
