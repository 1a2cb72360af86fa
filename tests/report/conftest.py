import shutil

import pytest

from simreg.cli.main import main
from tests.report.browser import browser  # noqa: F401
from tests.report.runs import train_hostile_run


@pytest.fixture(scope="session")
def reported(tmp_path_factory):
    """Data, its finished `run`, and that run's full.html and figures. Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("reported")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("simreg.report.inside.PROBE_SEEDS", (0, 1))
        train_hostile_run(folder)
        assert main(["report", "run", "-o", "full.html", "--plots", "figures", "--format", "pdf"]) == 0
    return folder


@pytest.fixture
def copy(reported, tmp_path, monkeypatch):
    """A working folder with a copy of all that, and no report in the run."""
    shutil.copytree(reported, tmp_path, dirs_exist_ok=True)
    (tmp_path / "run/report.html").unlink(missing_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
