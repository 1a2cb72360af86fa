import pytest

from tests.groups.posts import write_posts


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder with posts.yaml, train.csv and dev.csv."""
    monkeypatch.chdir(tmp_path)
    write_posts(tmp_path)
    return tmp_path
