"""`debias` and `open_run`, and the user's own baseline."""

import logging
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import datasets
import pandas as pd
import pytest
import torch
import torch.distributed as dist
import transformers

import simreg
from simreg.cli.main import main
from simreg.errors import InputError
from tests.groups.posts import posts, write_posts
from tests.scale.processes import results_of
from tests.trainer.small import read_json

KEYS = {
    "model": {"layers": 1, "width": 16, "heads": 2},
    "bias": {"kind": "words", "words": ["tabby"]},
    "method": "poe",
    "metric": "worst_group",
    "train": {"max_steps": 4, "batch_size": 16, "lr": 1e-2, "dropout": 0, "balance": "classes"},
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_posts(tmp_path)


def weights(run, stage="model"):
    return Path(run, stage, "model.safetensors").read_bytes()


def test_a_frame_a_dataset_and_a_path_give_the_command_s_weights():
    assert main(["train", "posts.yaml", "method=poe"]) == 0
    train, dev = pd.read_csv("train.csv"), pd.read_csv("dev.csv")
    both = pd.concat([train.assign(split="train"), dev.assign(split="validation")])
    forms = [
        (train, dev),
        (datasets.Dataset.from_pandas(train), {"dev": dev}),
        (Path("train.csv"), "dev.csv"),
        (both,),
    ]
    for number, sources in enumerate(forms):
        run = simreg.debias(*sources, output=f"run{number}", **KEYS)
        assert weights(run.path) == weights("run") and run.metrics == read_json("run/metrics.json")
    assert simreg.open_run("run").verdict == run.verdict == read_json("run/verdict.json")
    assert run.verdict.outcome == run.verdict["outcome"]


def test_a_run_from_memory_opens_again_reports_and_predicts_by_the_frame_s_index(capsys):
    frame = pd.DataFrame(posts(200, 0)).rename(columns={"text": "body <b>", "label": "tone"})
    columns = {"first": "body <b>", "label": "tone"}
    findings = simreg.find_shortcuts(frame, words=["tabby"], columns=columns)
    for _ in range(2):
        simreg.debias(frame, recipe=findings.recipe, output="run", **KEYS)
    assert "has finished already" in capsys.readouterr().err
    run = simreg.open_run("run")
    assert run.metrics["main"]["dev"]["count"] == 20
    assert "Fixed and broken" in Path(run.report(quick=True)).read_text() and "<b>" not in run._repr_html_()

    new = pd.DataFrame(
        {"body <b>": ["the tabby is fine", None, "the garden is awful"]}, index=["z", "z", "a"]
    )
    answers = run.predict(new)
    assert answers.index.tolist() == ["z", "z", "a"]
    assert answers["body <b>"].iloc[[0, 2]].tolist() == ["the tabby is fine", "the garden is awful"]
    plain = transformers.pipeline("text-classification", "run/model")("the garden is awful")[0]
    assert answers.loc["a", f"p({plain['label']})"] == pytest.approx(plain["score"], abs=1e-5)

    with pytest.raises(InputError, match="holds another run"):
        simreg.debias(frame[1:], recipe=findings.recipe, output="run", **KEYS)
    assert len(list(Path("run/.data").iterdir())) == 1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"columns": {"label": "tone"}}, "no column 'tone'"),
        ({"eval": {"holdout": 0.005}}, "no row of the class"),
        ({"trian": {}}, "Did you mean 'train'"),
        ({"lora": {"target_modules": ["quarry"]}, "model": "FINISHED"}, "no module 'quarry'"),
        ({"baseline": "FINISHED", "eval": "dev.csv"}, "has the labels REFUTES, SUPPORTS"),
    ],
)
def test_a_fault_is_raised_and_leaves_nothing(finished, keys, cause):
    keys = {key: finished / "model" if value == "FINISHED" else value for key, value in keys.items()}
    with pytest.raises(InputError, match=cause):
        simreg.debias(pd.DataFrame(posts(200, 0)), output="run", **KEYS | keys)
    assert not Path("run").exists()


def test_the_user_s_model_is_the_baseline_and_the_start(capsys):
    own = simreg.debias("train.csv", "dev.csv", output="own", **KEYS | {"method": "none"})
    keys = {key: value for key, value in KEYS.items() if key != "model"} | {"baseline": "own/model"}
    idle = keys | {"train": {"max_steps": 1, "lr": 1e-12}, "max_loss": 1}
    run = simreg.debias("train.csv", "dev.csv", output="mended", **idle)
    assert run.metrics["baseline"] == own.metrics["main"] and weights("mended", "baseline") == weights("own")
    assert run.metrics["main"]["dev"]["auc"] == pytest.approx(own.metrics["main"]["dev"]["auc"], abs=1e-3)
    assert run.verdict.outcome != "helped" and (run.path / "report.html").is_file()
    with pytest.raises(InputError, match="must start from them"):
        simreg.debias("train.csv", "dev.csv", output="other", **idle | {"model": KEYS["model"]})
    with pytest.raises(InputError, match="by heart"):
        simreg.debias("train.csv", output="held", **keys)


def _state():
    loggers = [
        (each.level, list(each.handlers), list(each.filters))
        for each in map(logging.getLogger, (None, "transformers"))
    ]
    signals = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    bars, random = transformers.logging.is_progress_bar_enabled(), torch.get_rng_state().tolist()
    return dict(os.environ), loggers, signals, list(warnings.filters), dist.is_initialized(), bars, random


def _twice_and_then_in_the_user_s_group(folder):
    os.chdir(folder)
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
        del os.environ[name]
    debias = simreg.debias
    transformers.logging.set_verbosity_warning()
    for number, config in enumerate(("zero0", "zero2", "zero0")):
        if number == 2:
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        before = _state()
        debias("train.csv", "dev.csv", output=f"run{number}", deepspeed=config, **KEYS)
        assert _state() == before
    assert weights("run0") == weights("run2")


def test_the_process_is_left_as_it_was_found(tmp_path):
    results_of(_twice_and_then_in_the_user_s_group, tmp_path)


def test_importing_the_package_loads_nothing_heavy():
    code = "import simreg, sys; assert not {'pandas', 'transformers', 'datasets'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
