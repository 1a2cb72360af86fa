"""The blend that `max_loss` leaves, against models put together by hand."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from simreg.cli.main import main
from simreg.training.stages import runner
from simreg.verdict.choice import choosing_rows
from tests.mend.posts import probabilities
from tests.report.runs import words_of
from tests.trainer.small import read_json

TRAIN = ["train", "posts.yaml", "method=poe", "train.max_steps=100", "train.balance=none", "--reuse", "own"]


def test_some_rows_choose_it_the_others_judge_it_and_a_new_limit_trains_nothing(monkeypatch):
    rows = pd.read_csv("dev.csv").drop_duplicates("text", ignore_index=True)
    rows.to_csv("dev.csv", index=False)
    rows.assign(label=rows.label[::-1].to_numpy()).to_csv("flipped.csv", index=False)
    assert main([*TRAIN, "max_loss=2"]) == 0
    share, verdict = read_json("run/curve.json")["share"], read_json("run/verdict.json")
    assert 0 < share < 1
    names = ("run/baseline", "run/unblended", "run/main")
    start, end, blend = (load_file(f"{name}/model.safetensors") for name in names)
    for name, weights in blend.items():
        torch.testing.assert_close(weights, (1 - share) * start[name] + share * end[name])
    before, whole, after = (
        (probabilities(x, rows.text)[:, 1] > 0.5) == (rows.label == "rude") for x in names
    )
    choosing = choosing_rows((2 * (rows.label == "rude") + (rows.site == "cats")).to_numpy())
    assert 100 * (before[choosing].mean() - after[choosing].mean()) < 2
    assert 100 * (before[~choosing].mean() - after[~choosing].mean()) == pytest.approx(
        verdict["cost"], abs=1e-4
    )
    assert read_json("run/metrics.json")["main"]["dev"]["accuracy"] == pytest.approx(after.mean())
    curve = [point["whole"] for point in read_json("run/curve.json")["points"]]
    assert (curve[0], curve[-1]) == pytest.approx((before[~choosing].mean(), whole[~choosing].mean()))
    # The ring stands where the verdict says.
    (ring,) = (each for each in read_json("run/curve.json")["points"] if each["share"] == share)
    gain = verdict["findings"]["dev"]["gain"]
    assert 100 * ring["accuracy"]["dev"] == pytest.approx(gain["before"] + gain["points"], abs=1e-4)
    assert "to the whole repair" in words_of("run/report.html")

    monkeypatch.delattr(runner, "fit")
    assert main([*TRAIN, "max_loss=2", "data.eval={x: flipped.csv, dev: dev.csv}", "--overwrite"]) == 0
    assert read_json("run/curve.json")["share"] == share
    assert main([*TRAIN, "--overwrite"]) == 0
    torch.testing.assert_close(load_file("run/main/model.safetensors"), end)
    assert not Path("run/curve.json").exists() and not Path("run/unblended").exists()


def test_a_group_that_the_scored_set_lacks_is_named():
    rows = pd.read_csv("dev.csv")
    rows[rows.site == "misc"].to_csv("dev.csv", index=False)
    assert main([*TRAIN, "train.max_steps=2", "bias={kind: column, column: site}"]) == 0
    assert "'rude, site = cats'" in " ".join(read_json("run/verdict.json")["notes"])
