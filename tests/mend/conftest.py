import shutil

import pytest

from simreg.cli.main import main
from tests.groups.posts import RECIPE
from tests.mend.posts import leaning_posts
from tests.trainer.small import write_csv


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Data, and in own/model a classifier that leans on the word "tabby"."""
    folder = tmp_path_factory.mktemp("trained")
    write_csv(folder / "train.csv", leaning_posts(480, 0))
    write_csv(folder / "dev.csv", leaning_posts(3000, 1))
    (folder / "posts.yaml").write_text(RECIPE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["train", "posts.yaml", "train.max_steps=100", "train.balance=none", "output=own"]) == 0
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(trained, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
