"""Run folders that each release wrote, made afresh by its own code from the git history."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import simreg
from simreg.cli.main import main
from tests.report.runs import words_of
from tests.trainer.small import fact_checks, read_json, refusal, write_csv, write_small_recipe

ROOT = Path(__file__).resolve().parents[2]
SMALL = ["train", "small.yaml", "bias.threshold=0", "train.save_steps=2"]
# Each of these now means something else in a new folder, but for the first.
COMMANDS = {
    "plain": SMALL,
    "gradients": [*SMALL, "method.target=gradients"],
    "away": [*SMALL, "method={name: simreg, direction: away}"],
    "auto": [*SMALL, "method.weight=auto", "method.direction=away"],
    # It trained on every split, dropped a batch, and split its lopsided classes whatever their prior.
    "splits": [*SMALL, "data.train=splits.csv", "train.max_steps=null", "train.epochs=1"],
    "demo": ["train", "demo", "bias.threshold=0", "train.save_steps=2", "train.max_steps=4", "bias.train={}"],
}
COMPARE = ["compare", *COMMANDS["splits"][1:], "--seeds", "0", "--methods", "poe"]
WRITE_RUNS = f"""
from simreg.cli.main import main
from simreg.errors import Stopped
from simreg.training.checkpoints import Checkpoints

commands, save = {COMMANDS!r}, Checkpoints.save
for name, command in commands.items():
    assert main([*command, f"output={{name}}"]) == 0
assert main([*{COMPARE!r}, "output=grid"]) == 0

def save_and_stop(self, engine, step):
    save(self, engine, step)
    raise Stopped

Checkpoints.save = save_and_stop
import shutil
for name, command in commands.items():
    shutil.copytree(name, "lender", ignore=shutil.ignore_patterns("model"))
    assert main([*command, f"output={{name}}-stopped", "--reuse", "lender"]) == 130
    shutil.rmtree("lender")
"""


FORMAT_2_COMMANDS = {
    "limited": [*SMALL, "max_loss=1.5"],
    "subtract": [*SMALL, "method=subtract", "max_loss=1.5"],
    "named": [*SMALL, "bias={kind: words, words: [not]}", "metric=worst_group", "method=group-dro"],
}
WRITE_FORMAT_2 = f"""
import shutil
from simreg.cli.main import main
from simreg.errors import Stopped
from simreg.training.checkpoints import Checkpoints

commands, save = {FORMAT_2_COMMANDS!r}, Checkpoints.save
for name, command in commands.items():
    assert main([*command, f"output={{name}}"]) == 0

def save_and_stop(*arguments):
    save(*arguments)
    raise Stopped

Checkpoints.save = save_and_stop
for name in ("limited", "named"):
    shutil.copytree(name, "lender", ignore=shutil.ignore_patterns("model", "unblended"))
    assert main([*commands[name], f"output={{name}}-stopped", "--reuse", "lender"]) == 130
    shutil.rmtree("lender")
"""


@pytest.fixture
def stored_by(tmp_path_factory, tmp_path, monkeypatch):
    def run(script, release, *folders):
        code = tmp_path_factory.mktemp("release")
        archive = subprocess.run(["git", "archive", release, *folders], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"needs the commit {release} in the git history")
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(code), str(code / "kernels")])}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)

    monkeypatch.chdir(tmp_path)
    write_small_recipe(tmp_path)
    rows = [row for i, row in enumerate(fact_checks(150, 0)) if row["label"] == "SUPPORTS" or i % 3 == 0]
    write_csv("splits.csv", [row | {"split": ("train", "test")[i % 2]} for i, row in enumerate(rows[:96])])
    return run


def test_format_2_opens_with_its_verdict_and_goes_on(stored_by, capsys):
    stored_by(WRITE_FORMAT_2, "ded6419", "simreg", "kernels")
    for name, command in FORMAT_2_COMMANDS.items():
        stored = read_json(f"{name}/verdict.json")
        assert read_json(f"{name}/run.json")["format"] == 2
        assert main([*command, f"output={name}"]) == main(["report", name, "--quick"]) == 0
        assert "has finished already" in capsys.readouterr().err
        run = simreg.open_run(name)
        assert all(
            run.verdict[key] == stored[key] for key in ("outcome", "gain", "interval", "cost", "share")
        )
        assert len(run.predict("dev.csv")) == 40
    for name, stage in (("limited", "unblended"), ("named", "model")):
        assert main([*FORMAT_2_COMMANDS[name], f"output={name}-stopped"]) == 0
        assert "going on from step 2" in capsys.readouterr().err
        whole, resumed = (
            load_file(f"{each}/{stage}/model.safetensors") for each in (name, f"{name}-stopped")
        )
        torch.testing.assert_close(resumed, whole)


def test_the_release_s_runs_open_go_on_and_lend_only_what_is_unchanged(stored_by, monkeypatch, capsys):
    # With today's kernels, so that both halves of a resumed run round alike.
    stored_by(WRITE_RUNS, "6d735d2", "simreg")
    assert read_json("plain/run.json")["format"] == 1
    assert main([*COMPARE, "output=grid"]) == 0 and "has finished already" in capsys.readouterr().err
    monkeypatch.setattr("simreg.pipeline.run_folder.version", lambda _: "99.0")
    monkeypatch.setattr("transformers.configuration_utils.__version__", "99.0")
    for name, command in COMMANDS.items():
        assert main([*command, f"output={name}"]) == 0
        out, err = capsys.readouterr()
        assert "has finished already" in err and "Collapsed:" in out

        assert main([*command, f"output={name}-stopped"]) == 0
        err = capsys.readouterr().err
        assert "main: going on from step 2" in err
        assert err.count("already trained") == len(list(Path(name).glob("*/simreg"))) - 1
        whole, resumed = (load_file(f"{each}/model/model.safetensors") for each in (name, f"{name}-stopped"))
        torch.testing.assert_close(resumed, whole)

        assert main([*command, "output=new", "--reuse", name]) == 0
        assert ("main: the same as" in capsys.readouterr().err) == (name == "plain")
        shutil.rmtree("new")

    assert main(["report", "away", "--quick"]) == 0
    assert "Collapsed:" in words_of("away/report.html")
    assert "method.weight" in refusal(capsys, *COMMANDS["away"], "method.weight=3", "output=away")
