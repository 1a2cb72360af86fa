"""The step benchmark's contenders agree with each other, and its table is whole."""

import pytest
import torch

from bench.step import textbook
from bench.step.__main__ import main
from bench.step.measure import check_agreement


def test_table_has_a_measured_row_for_each_step(capsys):
    main(["--shape", "tiny", "--batches", "1", "--token-budget", "64"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[4:]]
    memory = {(target.strip("| "), name): float(ratio) for target, name, _, ratio, *_ in rows}
    assert len(memory) == 8
    assert memory["gradients", "SimReg"] < memory["gradients", "textbook"]


def test_a_wrong_contender_stops_the_benchmark(monkeypatch):
    monkeypatch.setattr(textbook, "WEIGHT", 9.0)
    with pytest.raises(AssertionError, match="SimReg"):
        check_agreement(torch.device("cpu"))
