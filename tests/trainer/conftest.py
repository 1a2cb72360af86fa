import pytest

from tests.trainer.small import write_small_recipe


@pytest.fixture
def small(tmp_path, monkeypatch):
    """A working folder with small.yaml, train.csv and dev.csv."""
    monkeypatch.chdir(tmp_path)
    write_small_recipe(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """The folder of one finished run of the small recipe. Tests leave it as it is."""
    from simreg.cli.main import main

    folder = tmp_path_factory.mktemp("finished")
    write_small_recipe(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["train", "small.yaml", "train.max_steps=20", "train.lr=3e-3"]) == 0
    return folder / "run"
