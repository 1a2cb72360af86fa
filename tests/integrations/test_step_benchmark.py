"""The step benchmark's contenders agree with each other, and its table is whole."""

import pytest
import torch

from bench.step import textbook
from bench.step.__main__ import main
from bench.step.contenders import check_agreement


def test_table_has_a_measured_row_for_each_way(capsys):
    ways = ["textbook", "generic", "packed", "train.py"]
    main(["--shapes", "tiny", "--batches", "1", "--ways", *ways])
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[4:]]
    assert [way for _, way, *_ in rows] == ways
    assert all(float(cell.split(", ")[0].replace(",", "")) > 0 for row in rows for cell in row[2:5])


def test_a_wrong_contender_stops_the_benchmark(monkeypatch):
    monkeypatch.setattr(textbook, "WEIGHT", 9.0)
    with pytest.raises(AssertionError, match="generic"):
        check_agreement(torch.device("cpu"))
