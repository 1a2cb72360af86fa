"""The report that training ends with."""

from pathlib import Path

from simreg.console import say
from simreg.pipeline.finished import Run
from simreg.report.chapter import Chapter
from simreg.report.page import write_page
from simreg.storage.layout import REPORT_FILE


def write_quick_report(folder: Path, allow_code: bool = False) -> Path | None:
    """Call it on one rank. A report that is there already, perhaps a full one, is kept."""
    path = folder / REPORT_FILE
    try:
        if not path.exists():
            write_page([Chapter.of_run(Run.open(folder), allow_code, quick=True)], path)
    except Exception as error:
        # Whatever went wrong here, the run has finished and its model is good.
        say(f"warning: the run has finished, but its report was not written: {error}")
        return None
    return path
