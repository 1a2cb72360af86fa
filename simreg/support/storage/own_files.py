"""The list of the files that a run has written. It replaces or deletes no others.

A name goes on the list before its file is written, and off it after the file is gone, so a kill loses none.
"""

import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simreg.errors import InputError
from simreg.support.storage.files import replacing, sync, write_json
from simreg.support.storage.layout import FILE_LIST, MANIFEST_FILE, STAGE_FILE

# The name of a draft, which is a hidden folder that is the run's with all that libraries write into it.
_DRAFT = ".simreg-draft-"
# These say that their folder is whole, so they are the first to go and the last to come.
_SEALS = (STAGE_FILE, MANIFEST_FILE)


@dataclass(frozen=True)
class OwnFiles:
    """Only one process writes through it."""

    root: Path
    # What counts as listed while there is no list.
    earlier: Sequence[str] = ()

    def within(self, place: Path) -> list[Path]:
        """The run's files at or under this place. A link that the user has put on their way hides them."""
        prefix, real = place.relative_to(self.root).parts, self.root.resolve()
        names = [name for name in map(Path, self._listed()) if name.parts[: len(prefix)] == prefix]
        plain = {each for each in {name.parent for name in names} if (real / each).resolve() == real / each}
        return [self.root / name for name in names if name.parent in plain]

    def check(self, paths: Iterable[Path]) -> None:
        """Refuses if something of the user's stands in the way of one of these."""
        for path in paths:
            folders = (each for each in path.parents if each != self.root and each.is_relative_to(self.root))
            in_the_way = [each for each in folders if each.is_symlink() or each.is_file()]
            if os.path.lexists(path) and path not in self.within(path):
                in_the_way.append(path)
            if in_the_way:
                raise InputError(
                    f"The run would write over {in_the_way[0]}, which is not its own. Move that away, or "
                    "choose another `output`."
                )

    def add(self, *paths: Path) -> None:
        self.check(paths)
        self._store([*self._listed(), *(each.relative_to(self.root).as_posix() for each in paths)])

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """A place to write one file, which then becomes `path`."""
        with self._draft() as draft:
            yield draft / path.name
            self.add(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            (draft / path.name).replace(path)

    def write_json(self, path: Path, value: Any) -> None:
        with self.writing(path) as draft:
            write_json(draft, value)

    @contextmanager
    def drafting(self, folder: Path) -> Iterator[Path]:
        """An empty folder to fill, whose files then take the place of the run's in `folder`."""
        with self._draft() as draft:
            yield draft
            self.publish(draft, folder)

    def new_draft(self) -> Path:
        draft = self.root / f"{_DRAFT}{secrets.token_hex(8)}"
        self.add(draft)
        draft.mkdir()
        return draft

    def publish(self, draft: Path, folder: Path) -> None:
        files = sorted((each for each in draft.rglob("*") if each.is_file()), key=lambda x: x.name in _SEALS)
        targets = [folder / each.relative_to(draft) for each in files]
        self.check(targets)
        self.remove(folder)
        self.add(*targets)
        for file, target in zip(files, targets, strict=True):
            sync(file)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.rename(target)
        sync(folder)
        self.remove(draft)

    def copy(self, folder: Path, target: Path, leaving_out: Sequence[str] = ()) -> None:
        """The run's files in `folder`, less those whose names match a pattern."""
        for file in self.within(folder):
            if file.is_file() and not any(map(file.match, leaving_out)):
                copy = target / file.relative_to(folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)

    def remove(self, *places: Path) -> None:
        """The run's files there, and the folders that this leaves empty."""
        doomed = sorted(
            {each for place in places for each in self.within(place)}, key=lambda x: x.name not in _SEALS
        )
        for path in doomed:
            if path.name.startswith(_DRAFT):
                shutil.rmtree(path, ignore_errors=True)
            elif not path.is_dir():
                path.unlink(missing_ok=True)
            with suppress(OSError):
                for folder in path.relative_to(self.root).parents[:-1]:
                    (self.root / folder).rmdir()
        if doomed:
            gone = {each.relative_to(self.root).as_posix() for each in doomed}
            self._store([name for name in self._listed() if name not in gone])

    def remove_drafts(self) -> None:
        """Those that a kill has left."""
        self.remove(*(each for each in self.within(self.root) if each.name.startswith(_DRAFT)))

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        draft = self.new_draft()
        try:
            yield draft
        finally:
            self.remove(draft)

    def _listed(self) -> list[str]:
        file = self.root / FILE_LIST
        names = json.loads(file.read_bytes()) if file.exists() else self.earlier
        return [name for name in names if not name.startswith("/") and ".." not in Path(name).parts]

    def _store(self, names: Sequence[str]) -> None:
        with replacing(self.root / FILE_LIST) as file:
            json.dump(sorted({*names}), file, indent=0)
