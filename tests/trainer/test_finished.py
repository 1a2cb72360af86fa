"""A finished run's folder, after people and machines have been at it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import simreg
from simreg.cli.main import main
from tests.trainer.small import refusal

TRAIN = ["train", "small.yaml", "train.max_steps=20", "train.lr=3e-3"]
WEIGHTS = Path("run/model/model.safetensors")


@pytest.fixture(autouse=True)
def _in_a_copy(finished, tmp_path, monkeypatch):
    shutil.copytree(finished.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda: shutil.rmtree("run/model"),
        lambda: WEIGHTS.write_bytes(WEIGHTS.read_bytes()[:-100]),
        Path("run/model/tokenizer.json").unlink,
        lambda: Path("run/metrics.json").write_text("{}"),
    ],
)
def test_what_is_damaged_is_made_again(finished, capsys, damage):
    damage()
    assert main(TRAIN) == 0 and "damaged" in capsys.readouterr().err
    for name in ("model/model.safetensors", "model/tokenizer.json", "metrics.json"):
        assert Path("run", name).read_bytes() == (finished / name).read_bytes()


def test_empty_metrics_are_named(capsys):
    Path("run/metrics.json").write_text("{}")
    assert "metrics.json" in refusal(capsys, "report", "run")


def test_a_dry_run_and_a_useless_lender_say_what_differs(capsys):
    assert main([*TRAIN, "method.weight=3", "--dry-run"]) == 0
    assert "method.weight (10.0 there, 3.0 now)" in capsys.readouterr().err
    assert main([*TRAIN, "train.seed=1", "method=none", "bias=null", "output=new", "--reuse", "run"]) == 0
    assert "train.seed" in capsys.readouterr().err.partition("Nothing is reused from run")[2]


def test_a_run_from_a_frame_may_move_and_lends_as_one_path(capsys):
    frame, keys = (
        pd.read_csv("train.csv"),
        {"model": {"width": 8}, "method": "none", "train": {"max_steps": 2}},
    )
    simreg.debias(frame, output="here", **keys)
    shutil.move("here", "there")
    simreg.debias(frame, output="there", **keys)
    assert "has finished already" in capsys.readouterr().err
    assert "Cannot read" not in simreg.open_run("there").report(quick=True).path.read_text("utf-8")
    simreg.debias(frame, output="new", reuse="there", **keys)
    assert "the same as there" in capsys.readouterr().err
