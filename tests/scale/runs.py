"""A tiny recipe with every stage, run by the command in a process of its own, where mishaps can befall it."""

import csv
import hashlib
import json
import os
import pkgutil
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import NamedTuple
from unittest import mock

from bench import pretend_gpu
from simreg.cli.main import main
from tests.scale.one_stage import allow_fp16, ragged_examples
from tests.scale.processes import Launch

# Three stages of 8 steps, each with checkpoints at steps 2, 4 and 6.
RECIPE = {
    "model": {"layers": 1, "width": 16, "heads": 2},
    "bias": {"kind": "synthetic", "threshold": 0},
    "method": {"name": "simreg", "weight": 2, "layers": [0, 1]},
    "train": {"epochs": 2, "batch_size": 8, "lr": 1e-2, "dropout": 0.1, "save_steps": 2, "token_budget": 64},
    "baseline": False,
}
STEP = "simreg.step.owned.OwnedRegularizer.take"
# The calls of STEP before the main stage's first.
BEFORE_MAIN = 16


class Mishap(NamedTuple):
    """`action` runs just before call number `call` of the function `where`, with the same arguments."""

    where: str
    call: int
    action: Callable
    rank: int = 0


class Run:
    def __init__(self, folder, *overrides, ranks=1, rows=32, on_gpu=False):
        """`on_gpu` is the pretend one, with twins for kernels unless it is "kernels"."""
        self.on_gpu = on_gpu
        folder.mkdir(parents=True, exist_ok=True)
        self.data, self.output, self.ranks = folder / "data.csv", folder / "run", ranks
        with self.data.open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *zip(*ragged_examples(rows), strict=True)])
        paths = {"data": {"train": str(self.data), "eval": str(self.data)}, "output": str(self.output)}
        (folder / "recipe.yaml").write_text(json.dumps(RECIPE | paths))
        self.arguments = [str(folder / "recipe.yaml"), *overrides]

    def start(self, *overrides, mishaps=()):
        return Launch(
            _command, ["train", *self.arguments, *overrides], mishaps, self.on_gpu, ranks=self.ranks
        )

    def attempt(self, *overrides, mishaps=()):
        """The first rank's outcome."""
        return self.start(*overrides, mishaps=mishaps).wait()[0]

    def finish(self, *overrides):
        outcome = self.attempt(*overrides)
        assert outcome.code == 0, outcome.output
        return outcome.output

    def finish_and_rewind(self, step, mishaps=()):
        """Returns an uninterrupted run's results. The folder is then as a kill at that step leaves it."""
        copy = self.output.with_name("as-killed")
        outcome = self.attempt(mishaps=[*mishaps, Mishap(STEP, step, partial(_copy, self.output, copy))])
        assert outcome.code == 0, outcome.output
        results = self.results()
        shutil.rmtree(self.output)
        copy.rename(self.output)
        return results

    def checkpoints(self):
        return sorted(self.output.glob("work/*/step-*"))

    def log(self, stage="main"):
        return [
            json.loads(line) for line in (self.output / stage / "simreg/log.jsonl").read_text().splitlines()
        ]

    def files(self, pattern="*"):
        paths = (path for path in self.output.rglob(pattern) if path.is_file())
        return {
            str(path.relative_to(self.output)): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in paths
        }

    def results(self):
        """The names of all files, the bits of every model, logit and score, and each step's loss."""
        exact = self.files("*.safetensors") | self.files("*.npy") | self.files("metrics.json")
        losses = [
            (line["step"], line["loss"]) for stage in ("bias", "guide", "main") for line in self.log(stage)
        ]
        return sorted(self.files()), exact, losses


def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)


def _copy(folder, target, *_, **__):
    shutil.copytree(folder, target)


def mark(path, *_, **__):
    path.touch()


def die_writing(content, path, **__):
    """For `torch.save`."""
    with open(path, "wb") as file:
        file.write(b"PK the start of a checkpoint")
    die()


def assert_one_line(outcome, code, *phrases):
    last = outcome.output.splitlines()[-1]
    assert outcome.code == code and "Traceback" not in outcome.output, outcome.output
    assert all(phrase in last for phrase in phrases), last


def _command(arguments, mishaps, on_gpu=False):
    if "precision=fp16" in arguments:
        allow_fp16()
    with ExitStack() as patches:
        # Drawing these takes longer than the run, and they have tests of their own.
        patches.enter_context(mock.patch("simreg.report.page.write_quick_report", return_value=None))
        patches.enter_context(mock.patch("simreg.runs.pipeline.cautions.plot_confidence"))
        patches.enter_context(
            mock.patch("simreg.runs.pipeline.cautions.save_figure", lambda _, path: path.touch())
        )
        if on_gpu:
            patches.enter_context(pretend_gpu.pretending(twins=on_gpu != "kernels"))
        for mishap in mishaps:
            if mishap.rank == int(os.environ["RANK"]):
                patches.enter_context(mock.patch(mishap.where, _with_mishap(mishap)))
        sys.exit(main(arguments))


def _with_mishap(mishap):
    original, calls = pkgutil.resolve_name(mishap.where), count(1)

    def patched(*arguments, **keywords):
        if next(calls) == mishap.call:
            mishap.action(*arguments, **keywords)
        return original(*arguments, **keywords)

    return patched
