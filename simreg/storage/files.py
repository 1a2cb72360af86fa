"""Files and folders that appear whole or not at all, even if the machine loses power."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from simreg.errors import InputError


@contextmanager
def replacing(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """A file that takes the place of `path` once it is complete. Bytes go to its `buffer`."""
    draft = _beside(path, f"{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", encoding=encoding, newline="") as file:
            yield file
        _sync(draft)
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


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


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """An empty folder to fill, which then takes the place of `folder`."""
    draft = draft_of(folder)
    try:
        yield draft
        publish(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def draft_of(folder: Path) -> Path:
    """An empty place beside `folder`, to fill and then `publish`."""
    draft = _beside(folder, "part")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    return draft


def publish(draft: Path, folder: Path) -> None:
    for path in (*draft.rglob("*"), draft):
        _sync(path)
    remove(folder)
    draft.rename(folder)
    _sync(folder.parent)


def remove(folder: Path) -> None:
    """Renamed first, so that a kill halfway leaves no folder that looks whole."""
    doomed = _beside(folder, "old")
    shutil.rmtree(doomed, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder.rename(doomed))


def clear_leftovers(folder: Path) -> None:
    """The drafts that a kill left, at any depth. Nobody else may be writing there."""
    for path in [*folder.rglob(".*.part"), *folder.rglob(".*.old")]:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(f".{path.name}.{ending}")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
