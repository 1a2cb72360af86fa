"""Run folders that each release wrote, made afresh by its own code from the git history."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import simreg
from simreg.cli.main import main
from simreg.training.stages import runner
from tests.report.runs import words_of
from tests.trainer.small import fact_checks, read_json, refusal, write_csv, write_small_recipe

ROOT = Path(__file__).resolve().parents[2]
SMALL = ["train", "small.yaml", "bias.threshold=0", "train.save_steps=2"]
MEND = ["mend", "plain/model", "train.csv", "--eval", "dev.csv", "train.max_steps=4", "train.save_steps=2"]
RELEASES = {
    "6d735d2": {
        "plain": SMALL,
        # Each of these now means something else in a new folder.
        "away": [*SMALL, "method={name: simreg, direction: away}"],
        "splits": [*SMALL, "data.train=splits.csv"],
    },
    "ded6419": {
        "limited": [*SMALL, "max_loss=1.5"],
        "subtract": [*SMALL, "method=subtract", "max_loss=1.5"],
    },
    "1736a4f": {
        "plain": SMALL,
        "auto": [*MEND, "--words", "red,blue"],
        "swaps": [*MEND, "--swap", "red,blue,green"],
    },
    "a8e5c3b": {
        "plain": SMALL,
        "auto": [*MEND, "--words", "red,blue"],
        "swaps": [*MEND[:3], *MEND[5:], "--swap", "red,blue,green", "--ignore", "say*"],
        "scale": [*SMALL, "data={train: scale.csv, eval: {holdout: 0.5}}", "method=none", "bias=null"],
    },
}
WRITE_RUNS = """
import json, sys
from unittest import mock
from simreg.cli.main import main
from simreg.errors import Stopped
from simreg.training.checkpoints import Checkpoints

save = Checkpoints.save

def save_and_stop(self, *arguments):
    save(self, *arguments)
    if any(str(each).rpartition("/")[2].startswith(("main-", "unblended-")) for each in vars(self).values()):
        raise Stopped

for name, command in json.loads(sys.argv[1]).items():
    assert main([*command, f"output={name}"]) == 0
    if name not in ("subtract", "swaps", "scale"):
        with mock.patch.object(Checkpoints, "save", save_and_stop):
            assert main([*command, f"output={name}-stopped"]) == 130
"""


def write_runs(release, code):
    command = ["git", "archive", release, "simreg", "kernels", "ds_configs"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {release} in the git history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
    if not (shipped := code / "simreg/ds_configs").exists():
        # An install of that release put the folder there.
        shipped.symlink_to(code / "ds_configs")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(code), str(code / "kernels")])}
    subprocess.run(
        [sys.executable, "-c", WRITE_RUNS, json.dumps(RELEASES[release])], env=environment, check=True
    )


def contents(folder):
    return {
        file: file.read_bytes()
        for file in Path(folder).rglob("[!.]*")
        if file.is_file() and file.suffix != ".html"
    }


@pytest.mark.parametrize(("format", "release"), [*enumerate(RELEASES, 1)])
def test_finished_runs_open_whole_and_stopped_ones_go_on(
    format, release, tmp_path_factory, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write_small_recipe(tmp_path)
    write_csv(
        "splits.csv", [row | {"split": ("train", "test")[i % 2]} for i, row in enumerate(fact_checks(96, 0))]
    )
    write_csv("scale.csv", [row | {"label": i % 5 - 2} for i, row in enumerate(fact_checks(96, 0))])
    # Format 4 took this row for one of the training set, and so has stored no answer for it.
    with open("dev.csv", "a") as file:
        file.write("{evidence} !,{claim},{label}\n".format(**fact_checks(1, 0)[0]))
    write_runs(release, tmp_path_factory.mktemp("release"))
    trained, fit = [], runner.fit
    monkeypatch.setattr(
        runner, "fit", lambda model, job, keep: trained.append(job.name) or fit(model, job, keep)
    )

    for name, command in RELEASES[release].items():
        before, quick = contents(name), [] if (format, name) == (4, "swaps") else ["--quick"]
        assert read_json(f"{name}/run.json")["format"] == format
        assert main([*command, f"output={name}"]) == main(["report", name, *quick]) == 0
        assert "has finished already" in capsys.readouterr().err and not trained
        run = simreg.open_run(name)
        assert run.metrics == read_json(f"{name}/metrics.json") and len(run.predict("dev.csv")) == 41
        assert run.verdict.outcome.capitalize() in words_of(f"{name}/report.html")
        assert format < 4 or not re.search("are gone|has changed", words_of(f"{name}/report.html"))
        stored = read_json(f"{name}/verdict.json") if format > 1 else {}
        assert all(
            run.verdict[key] == stored[key]
            for key in stored.keys() & {"outcome", "accepted", "gain", "interval", "cost", "share"}
        )
        assert contents(name) == before

    for name, command in RELEASES[release].items():
        if (stopped := Path(f"{name}-stopped")).exists():
            (stopped / "baseline/notes.txt").write_text("mine")
            finished = {
                file: data
                for file, data in contents(stopped).items()
                if file.suffix in (".safetensors", ".txt")
            }
            assert main([*command, f"output={stopped}"]) == main([*command, f"output={stopped}"]) == 0
            err = capsys.readouterr().err
            assert err.count("has finished already") == 1 and ("going on from step 2" in err) <= (format >= 3)
            # A candidate's last stage has moved from model/ to main/.
            now = {
                Path(re.sub(r"(candidates/.+)/main/", r"\1/model/", str(k))) if format < 4 else k: v
                for k, v in contents(stopped).items()
            }
            assert finished.items() <= now.items() and len(finished) > 1
            assert name == "auto" or trained in (["main"], ["unblended"])
            trained.clear()

    name, command = next(iter(RELEASES[release].items()))
    assert "method.weight" in refusal(capsys, *command, "method.weight=3", f"output={name}")
    Path(name, "model/notes.txt").write_text("mine")
    assert main([*command, "max_loss=7", f"output={name}", "--overwrite"]) == 0 and not trained
    assert Path(name, "model/notes.txt").read_text() == "mine"
