"""A finished run as a Python object, which a notebook shows as tables and plots."""

import os
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from simreg.api.process import left_as_found
from simreg.data.selection import EVERY_ROW
from simreg.data.source import source_of
from simreg.models.classifier import predictions
from simreg.report.chapter import Chapter
from simreg.report.page import excerpt_html, write_page
from simreg.runs.finished import Run
from simreg.runs.folder import writing_report
from simreg.support.storage.layout import REPORT_FILE
from simreg.verdict.sentences import to_json


def open_run(folder: str | os.PathLike[str], *, allow_code: bool = False) -> "FinishedRun":
    return FinishedRun(Run.open(Path(folder).expanduser()), allow_code)


class Entries(dict[str, Any]):
    """Its keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class RunVerdict(Entries):
    """The content of `verdict.json`, which prints as its sentences."""

    def __repr__(self) -> str:
        warnings = (f"warning: {each}" for each in self["warnings"])
        return "\n".join([self["summary"], *self["notes"], self["advice"], *warnings])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


@dataclass(frozen=True)
class Report:
    """A written report. It serves as its path, and a notebook shows the page."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        page = escape(self.path.read_text("utf-8"))
        return f'<iframe title="Report" sandbox srcdoc="{page}" style="width:100%;height:80vh"></iframe>'


class FinishedRun:
    def __init__(self, run: Run, allow_code: bool) -> None:
        self._run, self._allow_code = run, allow_code

    @property
    def path(self) -> Path:
        return self._run.folder

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return self._run.metrics

    @property
    def verdict(self) -> RunVerdict | None:
        """None for plain training, and for a run without a baseline."""
        found = self._run.verdict(self._allow_code)
        return RunVerdict(to_json(found)) if found else None

    def report(self, quick: bool = False) -> Report:
        """Write `report.html` in the run's folder. A quick one runs no model."""
        with left_as_found(), writing_report(self.path) as draft:
            write_page([Chapter.of_run(self._run, self._allow_code, quick)], draft)
        return Report(self.path / REPORT_FILE)

    def predict(self, data: Any) -> pd.DataFrame:
        """The table with the answers added. A DataFrame keeps its index; a row without text stays blank."""
        stored = self._run.recipe["data"]["train"]
        texts = {role: stored["columns"][role] for role in ("first", "second")}
        defaults = {"split": EVERY_ROW if isinstance(data, pd.DataFrame) else None, "columns": texts}
        label = stored["columns"]["label"]
        if label is None or label in getattr(data, "columns", ()):
            defaults |= {"columns": texts | {"label": label}, "labels": stored["labels"]}
        source = source_of(defaults | (data if type(data) is dict else {"path": data}))
        with left_as_found():
            return predictions(str(self._run.served), source, self._allow_code)

    def __repr__(self) -> str:
        return f"{self.path}: {self.verdict or 'nothing was compared, so there is no verdict'}"

    def _repr_html_(self) -> str:
        return excerpt_html(Chapter.of_run(self._run, self._allow_code, quick=True))
