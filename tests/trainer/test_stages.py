"""Declared stages: what is checked before training, what a key follows, and state across steps."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from simreg.cli.main import main
from simreg.methods import Context
from simreg.runs.pipeline.grid import build_grid
from simreg.runs.pipeline.run import Pipeline
from simreg.runs.recipes.load import load_recipe, read_recipe
from simreg.support.settings import Train
from simreg.training.schedule import Schedule
from simreg.training.stages.runner import NotTrained
from tests.trainer.small import refusal

SAME = ["train", "small.yaml", "train.max_steps=20", "train.lr=3e-3"]


def actions(capsys, *arguments):
    assert main([*arguments, "--dry-run"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()[3:] if line.strip()]
    found = {words[0]: "reuse" if "reuse" in words else words[-1] for words in lines}
    assert list(found) == ["baseline", "bias", "guide", "main"]
    return found


def test_a_dry_run_lists_what_would_be_reused_and_writes_nothing(finished, small, capsys):
    shutil.copytree(finished, "lender")
    before = sorted(small.rglob("*"))
    assert actions(capsys, *SAME) == dict.fromkeys(["baseline", "bias", "guide", "main"], "train")
    lent = [*SAME, "--reuse", "lender"]
    assert set(actions(capsys, *lent).values()) == {"reuse"}
    changes = {
        "method.weight=3": ["main"],
        "method.guide.train.lr=0.1": ["guide", "main"],
        "bias.train.seed=5": ["bias", "guide", "main"],
        "method.cache_gib=0": [],
        "train.token_budget=64": [],
    }
    for change, trained in changes.items():
        found = actions(capsys, *lent[:2], change, *lent[2:])
        assert [name for name, action in found.items() if action == "train"] == trained
    assert sorted(small.rglob("*")) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("method={name: forgettables}", "The main stage: own.json sets optimizer.params.lr"),
        ("method.guide.train.batch_size=4", "The guide stage: own.json sets train_batch_size"),
        ("method.guide.model=weightless", "Cannot load the model weightless"),
    ],
)
def test_a_fault_in_a_late_stage_is_refused_before_the_first_trains(finished, small, capsys, change, cause):
    Path("own.json").write_text(
        '{"train_batch_size": 16, "optimizer": {"type": "AdamW", "params": {"lr": 1e-3}}}'
    )
    shutil.copytree(finished / "model", "weightless", ignore=shutil.ignore_patterns("*.safetensors"))
    assert cause in refusal(capsys, "train", "small.yaml", "deepspeed=own.json", change)
    assert not Path("run").exists()


def test_other_starting_weights_make_another_run_and_a_moved_model_does_not(finished, small, capsys):
    shutil.copytree(finished / "model", "start")
    command = ["train", "small.yaml", "bias=null", "method=none", "baseline=false", "train.max_steps=1"]
    assert main([*command, "model=start"]) == 0
    shutil.copytree("start", "moved", copy_function=shutil.copy)
    assert main([*command, "model=moved", "output=other", "--reuse", "run"]) == 0
    assert "main: the same as" in capsys.readouterr().err
    assert {file.stat().st_nlink for file in Path("other").rglob("*") if file.is_file()} == {1}

    weights = load_file("moved/model.safetensors")
    save_file(weights | {"classifier.bias": weights["classifier.bias"] + 1}, "start/model.safetensors")
    assert "the content of the main stage's model or data" in refusal(capsys, *command, "model=start")


def test_swept_values_that_look_alike_get_folders_of_their_own(small):
    sweep = {"method.layers": [[1, 2], [[1, 2]]]}
    settings = build_grid(read_recipe("small.yaml"), [], sweep, [0], allow_code=False)
    assert len({setting.recipes[0].output for setting in settings}) == 2


def test_every_epoch_has_every_row_in_the_baseline_s_number_of_steps():
    random = np.random.default_rng(0)
    for _ in range(200):
        count, size = int(random.integers(9, 60)), int(random.integers(2, 9))
        biased = random.random(count) < random.random()
        draws = list(Schedule(np.ones(count, dtype=bool), biased, Train(epochs=2, batch_size=size)))
        assert len(draws) == 2 * -(-count // size) and max(len(draw.rows) for draw in draws) <= size
        assert set(np.bincount(np.concatenate([draw.rows for draw in draws]), minlength=count)) == {2}
        misplaced = sum((biased[draw.rows] != draw.regularized).sum() for draw in draws)
        assert misplaced < 2 * size and {draw.regularized for draw in draws} == set(biased)


def test_a_method_reads_the_run_and_cannot_change_it_through_its_view(small):
    pipeline = Pipeline.checked(load_recipe("small.yaml"))
    runner, seen = pipeline.runner, []
    context = Context(runner.task, runner.settings, {})
    with pytest.raises(NotTrained):
        runner.run(pipeline.method_stages[0], context)
    runner.run(replace(pipeline.shared_stages[1], review=seen.append), context)
    (view,) = seen
    assert list(view.trained) == ["bias"] and len(view.task.gold) == 96
    with pytest.raises(TypeError):
        view.trained["guide"] = view.trained["bias"]
    for owner, name in ((view, "task"), (view.task, "data"), (view.settings, "lr")):
        with pytest.raises((AttributeError, ValueError)):
            setattr(owner, name, None)
