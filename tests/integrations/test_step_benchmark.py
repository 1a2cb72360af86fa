"""The step benchmark's contenders agree with each other, and its table is whole."""

import pytest
import torch

from bench.step import textbook
from bench.step.__main__ import main
from bench.step.counts import Counts, count
from bench.step.measure import check_agreement


def test_table_has_a_measured_row_for_each_step(capsys):
    main(["--shape", "tiny", "--batches", "1", "--token-budget", "128"])
    timed, counted = (part.splitlines() for part in capsys.readouterr().out.split("\n\n")[1::2])
    rows = [line.split(" | ") for line in timed[2:]]
    memory = {(target.strip("| "), name): float(ratio) for target, name, _, ratio, *_ in rows}
    assert len(memory) == 10 and len(counted[2:]) == 8
    assert memory["gradients", "SimReg"] < memory["gradients", "textbook"]


def test_counts_of_a_step_worked_by_hand():
    weight = torch.zeros(4, 5, device="meta")

    def prepare(rows):
        return lambda: bool((rows.to("meta").T @ weight).relu().sum())

    assert count(prepare, torch.zeros(4, 3)) == Counts(operations=4, flops=2 * 3 * 4 * 5, waits=2)


def test_a_wrong_contender_stops_the_benchmark(monkeypatch):
    monkeypatch.setattr(textbook, "WEIGHT", 9.0)
    with pytest.raises(AssertionError, match="SimReg"):
        check_agreement(torch.device("cpu"))
