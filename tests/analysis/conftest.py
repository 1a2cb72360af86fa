import pytest

from tests.analysis.saved import rows_of_facts, save_classifier
from tests.trainer.small import write_csv


@pytest.fixture(scope="session")
def shelf(tmp_path_factory):
    """A folder with facts.csv and some classifiers with random weights. Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("shelf")
    write_csv(folder / "facts.csv", rows_of_facts(300))
    for name, seed in (("bert", 0), ("roberta", 1), ("gpt2", 2), ("bloom", 3)):
        save_classifier(folder / name, name, seed, folder / "facts.csv")
    return folder


@pytest.fixture
def on_shelf(shelf, monkeypatch):
    monkeypatch.chdir(shelf)
