"""Run folders that the first release wrote, made afresh by its own code from the git history."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from simreg.cli.main import main
from tests.report.runs import words_of
from tests.trainer.small import fact_checks, read_json, refusal, write_csv, write_small_recipe

RELEASE = "6d735d2"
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
WRITE_RUNS = f"""
from simreg.cli.main import main
from simreg.errors import Stopped
from simreg.training.checkpoints import Checkpoints

commands, save = {COMMANDS!r}, Checkpoints.save
for name, command in commands.items():
    assert main([*command, f"output={{name}}"]) == 0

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


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    code, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("stored")
    archive = subprocess.run(["git", "archive", RELEASE, "simreg"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {RELEASE} in the git history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
    write_small_recipe(folder)
    rows = [row for i, row in enumerate(fact_checks(150, 0)) if row["label"] == "SUPPORTS" or i % 3 == 0]
    write_csv(
        folder / "splits.csv", [row | {"split": ("train", "test")[i % 2]} for i, row in enumerate(rows[:96])]
    )
    environment = os.environ | {"PYTHONPATH": str(code)}
    subprocess.run([sys.executable, "-c", WRITE_RUNS], cwd=folder, env=environment, check=True)
    assert read_json(folder / "plain/run.json")["format"] == 1
    return folder


def test_the_release_s_runs_open_go_on_and_lend_only_what_is_unchanged(stored, monkeypatch, capsys):
    monkeypatch.chdir(stored)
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
        whole, resumed = (Path(each, "model/model.safetensors") for each in (name, f"{name}-stopped"))
        assert whole.read_bytes() == resumed.read_bytes()

        assert main([*command, "output=new", "--reuse", name]) == 0
        assert ("main: the same as" in capsys.readouterr().err) == (name == "plain")
        shutil.rmtree("new")

    assert main(["report", "away", "--quick"]) == 0
    assert "Collapsed:" in words_of("away/report.html")
    assert "method.weight" in refusal(capsys, *COMMANDS["away"], "method.weight=3", "output=away")
