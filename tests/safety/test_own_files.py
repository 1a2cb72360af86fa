"""A run replaces and deletes only what it wrote."""

import random
import shutil
from pathlib import Path
from unittest import mock

import pytest

from simreg.cli.main import main
from simreg.support.storage import own_files
from tests.trainer.small import read_json, refusal

QUICK = [
    "train",
    "small.yaml",
    "train.max_steps=2",
    "train.save_steps=1",
    "model.layers=1",
    "bias.threshold=0",
]
RECIPES = [
    ["method=none", "bias=null"],
    ["method=poe", "max_loss=1"],
    ["method={name: auto, candidates: [poe]}"],
]
PLACES = [
    ".",
    "model",
    "main",
    "work",
    "baseline/simreg",
    "candidates",
    "candidates/poe/main",
    "model/.git",
    "old/simreg",
]
NAMES = ["notes.txt", ".env.old", ".x.part", "stage.json.bak", "best.safetensors.bak", "logits.npy"]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", range(2))
def test_a_stranger_s_files_outlive_kills_resumes_and_overwrites(small, seed):
    draw, strangers, sync = random.Random(seed), {}, own_files.replacing

    def run(recipe, writes_left):
        def replacing(*arguments):
            nonlocal writes_left
            writes_left -= 1
            # Once dead, it cleans nothing up either.
            if writes_left < 0:
                raise Killed
            return sync(*arguments)

        with (
            mock.patch.object(own_files, "replacing", replacing),
            mock.patch("simreg.report.page.write_quick_report"),
        ):
            try:
                return main([*QUICK, *recipe, "--overwrite"])
            except Killed:
                return None

    assert run(RECIPES[0], 10**6) == 0
    shutil.copytree("run/model", "run/model-v1")
    strangers |= {file: file.read_bytes() for file in Path("run/model-v1").rglob("*.*")}
    kills = 0
    for recipe in draw.sample(RECIPES, 3):
        for writes in (draw.randrange(5, 25), draw.randrange(10, 45), 10**6):
            for folder in [*draw.sample(PLACES, 3), *draw.sample([*Path("run").glob("[!.]*/**/")], 2)]:
                file = Path("run" if isinstance(folder, str) else "", folder, draw.choice(NAMES))
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(strangers.setdefault(file, draw.randbytes(9)))
            status = run(recipe, writes)
            kills += status is None
            assert {file: file.read_bytes() for file in strangers} == strangers
        assert status == 0 and read_json("run/metrics.json")["main"]
    assert kills >= 3 and not [*Path("run").glob(".simreg-draft-*")]


def test_a_stranger_s_file_in_the_way_is_named_before_any_training(small, capsys):
    assert main([*QUICK, *RECIPES[0]]) == 0
    Path("run/bias").mkdir()
    Path("run/bias/config.json").write_text("mine")
    before = read_json("run/run.json")
    assert "bias/config.json" in refusal(capsys, *QUICK, *RECIPES[1], "--overwrite")
    assert read_json("run/run.json") == before and Path("run/bias/config.json").read_text() == "mine"


@pytest.mark.parametrize("name", ["run/model", "link", "run/../run/baseline"])
def test_the_model_that_is_given_is_not_replaced_by_any_path(finished, small, capsys, name):
    shutil.copytree(finished, "run")
    Path("link").symlink_to("run/model")
    command = ["mend", name, "train.csv", "--eval", "dev.csv", "--words", "not", "-o", "run", "--overwrite"]
    assert "which it is to read" in refusal(capsys, *command)


def test_a_comparison_keeps_a_stranger_s_table(small, capsys):
    Path("out").mkdir()
    Path("out/comparison.csv").write_text("mine")
    assert "comparison.csv" in refusal(capsys, "compare", "small.yaml", "output=out", "--seeds", "0")
