"""What users run, each as a process of its own and with its result checked: python -m bench.jobs JOB

Without a GPU they run on the pretend one, with the kernels' twins.
"""

import argparse
import json
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.gpu_pack import FEVER, SMALL_MODEL, packed_or
from bench.loss.machine import ON_GPU

_PRETEND = ["bench.pretend_gpu", "--twins"]
_ON_DEVICE = [] if ON_GPU else ["-m", *_PRETEND]
_TARGETS, _STEPS = ("representations", "gradients"), ("packed", "generic")
_ANIMALS = "fox,crow,otter"
# In accuracy, between two runs that differ in their dropout.
_NOISE = 0.02


def run(*words: object) -> str:
    command, start = [sys.executable, *map(str, words)], time.perf_counter()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(f"- {time.perf_counter() - start:.0f} s: `python {shlex.join(command[1:])}`", flush=True)
    return output


def simreg(*words: object) -> str:
    return run(*_ON_DEVICE, "-m", "simreg", *words)


def deepspeed(*words: object) -> str:
    program = ["train.py"] if ON_GPU else ["--module", *_PRETEND, "train.py"]
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    return run("-m", "deepspeed.launcher.runner", "--num_gpus=1", f"--master_port={port}", *program, *words)


def side_by_side(program: Callable[..., str], *commands: Sequence[object]) -> list[str]:
    """A small model leaves the GPU idle most of the time."""
    with ThreadPoolExecutor(len(commands) if ON_GPU else 1) as pool:
        return [*pool.map(lambda words: program(*words), commands)]


def require(is_met: bool, claim: str) -> None:
    print(f"- {'Holds' if is_met else 'FAILS'}: {claim}.", flush=True)
    if not is_met:
        sys.exit(1)


def demo(folder: Path, keys: list[str]) -> None:
    """The demo under the launcher. With `keys` it is too short to learn."""
    deepspeed("demo", f"output={folder}", *keys)
    verdict = json.loads((folder / "verdict.json").read_text())
    if not keys:
        require(verdict["outcome"] == "helped", verdict["summary"].rstrip("."))


def mend(folder: Path, keys: list[str]) -> None:
    """A classifier of four layers, so that mending freezes two. It is mended twice, tested and compared."""
    own, plain = folder / "own/model", ["method=none", "bias=null", "baseline=false"]
    simreg("train", "demo", "model.layers=4", *plain, f"output={own.parent}", *keys)
    mending = ["mend", own, "demo:train", "--eval", "demo:dev", *keys]
    side_by_side(
        simreg,
        [*mending, "bias.kind=partial-input", "-o", folder / "pairs"],
        [*mending, "--swap", _ANIMALS, "-o", folder / "swaps"],
    )
    outputs = side_by_side(
        simreg,
        *(
            ["swap", model, "demo:dev", "--words", _ANIMALS, "--json"]
            for model in (own, folder / "swaps/model")
        ),
        ["evaluate", folder / "pairs/model", "demo:dev", "--against", own, "--json"],
    )
    *swaps, scores = map(json.loads, outputs)
    before, after = (each["gap"] for each in swaps)
    require(after <= before + 1e-3, f"the gap goes from {before:.2f} to {after:.2f}, and does not grow")
    stored = json.loads((folder / "pairs/metrics.json").read_text())["main"]["dev"]["accuracy"]
    require(abs(scores["accuracy"] - stored) < 5e-3, f"`evaluate` finds the run's accuracy, {stored:.1%}")


def fever(folder: Path, keys: list[str]) -> None:
    """The main job for each target, on the packed step and again on the generic one, with other dropout."""
    data = Path(packed_or("fever", FEVER))
    recipe = {
        "model": packed_or("model", SMALL_MODEL),
        "data": {"train": str(data / "train.jsonl"), "eval": str(data / "dev.jsonl"), "max_length": 64},
        "bias": {"kind": "partial-input", "field": "claim"},
        "train": {"epochs": 1, "batch_size": 32, "lr": 2.5e-4},
        "baseline": False,
    }
    (file := folder / "fever.yaml").write_text(json.dumps(recipe))
    shared = ["bias.train.step=auto", "method.guide.train.step=auto"]
    first, *others = (
        [
            file,
            f"method.target={target}",
            f"train.step={step}",
            f"output={folder / target / step}",
            *shared,
            *keys,
        ]
        for target in _TARGETS
        for step in _STEPS
    )
    deepspeed(*first)
    side_by_side(deepspeed, *([*each, "--reuse", folder / _TARGETS[0] / _STEPS[0]] for each in others))
    for target in _TARGETS:
        accuracies = []
        for step in _STEPS:
            notes, metrics = folder / target / step / "main/simreg", folder / target / step / "metrics.json"
            accuracies.append(json.loads(metrics.read_text())["main"]["dev"]["accuracy"])
            count = len((notes / "log.jsonl").read_text().splitlines())
            took = json.loads((notes / "stage.json").read_text())["step"]
            require(took == step, f"{target}: {count} {step} steps end at {accuracies[-1]:.1%} on dev")
        gap = abs(accuracies[0] - accuracies[1])
        require(gap < _NOISE, f"{target}: the two steps' accuracies differ by {100 * gap:.1f} points")


JOBS = {"demo": demo, "mend": mend, "fever": fever}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.jobs", description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("keys", nargs="*", metavar="key=value", help="for every recipe, to shorten it")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        JOBS[arguments.job](Path(scratch), arguments.keys)


if __name__ == "__main__":
    main()
