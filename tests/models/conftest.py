import pytest

from tests.models.folders import ROWS
from tests.trainer.small import write_csv


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working folder with facts.csv, which holds PAIRS."""
    monkeypatch.chdir(tmp_path)
    write_csv("facts.csv", ROWS)
    return tmp_path
