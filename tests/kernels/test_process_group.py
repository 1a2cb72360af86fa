"""The similarity of a batch that is spread over ranks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import simreg


def test_two_ranks(tmp_path):
    suite = Path(__file__).with_name("on_two_ranks.py")
    # A rank stops at its first failure, which ends the other's next collective too.
    command = [sys.executable, "-m", "pytest", "-xq", "-p", "no:cacheprovider", str(suite)]
    shared = {
        "STORE": (tmp_path / "store").as_uri(),
        "OMP_NUM_THREADS": "1",
        "TRITON_INTERPRET": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    logs = [tmp_path / f"{rank}.log" for rank in (0, 1)]
    ranks = []
    for rank, log in enumerate(logs):
        with log.open("w") as output:
            environment = {**os.environ, **shared, "RANK": str(rank)}
            ranks.append(subprocess.Popen(command, env=environment, stdout=output, stderr=output))
    assert [rank.wait() for rank in ranks] == [0, 0], "\n".join(log.read_text() for log in logs)


def test_something_that_is_not_a_group():
    with pytest.raises(TypeError, match="process_group must be a process group"):
        simreg.coscor(torch.ones(4, 2), torch.ones(4, 2), process_group=True)
