"""Kernel tests, benchmarks and a short training on a GPU, into one file: python -m bench.gpu_check"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from bench.loss import machine

PART_SECONDS = 450
_TARGET = "8192x768_3_layers"
# What a rehearsal adds to each part's arguments, so that a CPU ends it soon. The last of a flag counts.
_REHEARSAL = {
    "tests": ["-n", "0", "-k", "published"],
    "target": ["-k", "64x768_5_layers"],
    "loss": ["-k", "cka_64x768"],
    "products": ["128", "--tokens", "128", "--layers", "1"],
    "routes": ["32"],
    "step": ["--shape", "tiny"],
    "equal": ["--shape", "tiny"],
    "training": ["--steps", "1"],
    "demo": ["train.max_steps=4", "bias.train.max_steps=4", "bias.threshold=0"],
}
_GRACE_SECONDS = 10
_LOG_LINES = 40
_NOT_RUN = "not run"


class Step(NamedTuple):
    title: str
    arguments: Sequence[str]  # After `python -m`.
    needs: Sequence[str] = ()  # Modules beyond torch and Triton.
    result: Path | None = None  # A Markdown file to quote, in place of what the step prints.
    prints_markdown: bool = True
    optional: bool = False  # Whether the check can pass where the step's modules are missing.
    environment: Mapping[str, str] = {}


class Outcome(NamedTuple):
    verdict: str
    seconds: float
    text: str


def steps(folder: Path, scratch: Path) -> dict[str, Step]:
    """By the name of the part."""
    # Compiling for absent GPUs and the CPU ranks learn nothing from this one.
    kernel_tests = ["tests/kernels", "-q", "--tb=short", "-k", "not fit_the and not two_ranks"]

    def loss(title: str, name: str, cases: str) -> Step:
        arguments = ["bench.loss", "--output", str(folder / name), "-k", cases]
        return Step(title, arguments, ["pytest_benchmark", "matplotlib"], folder / name / "loss.md")

    return {
        "tests": Step(
            "Kernel tests",
            ["pytest", *kernel_tests, "-n", str(min(8, os.cpu_count() or 1))],
            needs=["pytest", "xdist", "hypothesis"],
            prints_markdown=False,
        ),
        "target": loss("The loss at 8,192 tokens", "target", _TARGET),
        "loss": loss("The loss at other shapes", "loss", f"not {_TARGET}"),
        "products": Step("Triton's products and the vendor's", ["bench.loss.vendor"]),
        "routes": Step("Routes", ["bench.loss.routes"]),
        "step": Step("A training step", ["bench.step", "--bf16"], needs=["transformers"]),
        "equal": Step(
            "A step without padding", ["bench.step", "--bf16", "--equal-lengths"], ["transformers"]
        ),
        "training": Step("A short training", ["bench.loss.training"], needs=["transformers"]),
        "demo": Step(
            "The demo",
            ["simreg", "train", "demo", "train.max_steps=50", f"output={scratch / 'demo'}"],
            needs=["transformers", "datasets", "deepspeed", "pydantic"],
            optional=True,
            prints_markdown=False,
        ),
    }


def rehearsed(part: str, step: Step) -> Step:
    """The same command on small shapes, with Triton's interpreter and without torch.compile."""
    environment = {"TRITON_INTERPRET": "1", "TORCHDYNAMO_DISABLE": "1", "CUDA_VISIBLE_DEVICES": ""}
    return step._replace(arguments=[*step.arguments, *_REHEARSAL[part]], environment=environment)


def run(step: Step, limit: float) -> Outcome:
    if missing := [name for name in step.needs if find_spec(name) is None]:
        return Outcome(f"{_NOT_RUN}: needs {', '.join(missing)}", 0, "")
    if step.result:
        step.result.unlink(missing_ok=True)
    start = time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-m", *step.arguments],
        env={**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", **step.environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,  # So that its workers can be ended with it.
    ) as process:
        try:
            output, errors = process.communicate(timeout=limit)
            verdict = "failed" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            verdict = f"stopped after {limit:.0f} s"
            output, errors = _stop(process)
        except KeyboardInterrupt:
            _stop(process)
            raise

    if verdict != "passed":
        text = f"{_quoted(output)}\n\n{_quoted(errors)}"
    else:
        text = "" if step.result else output if step.prints_markdown else _quoted(output)
    if step.result and step.result.exists():
        text = f"{step.result.read_text(encoding='utf-8')}\n{text}"
    return Outcome(verdict, time.monotonic() - start, text.strip())


def check(chosen: Sequence[Step], result: Path, seconds_each: float) -> bool:
    """Runs the steps and says whether all passed. `result` is rewritten after each, in case of a crash."""
    heading = f"# GPU check\n\n{machine.describe()}\n"
    summary, sections, passed = ["| Step | Result | Seconds |", "|---|---|--:|"], [], True
    for step in chosen:
        outcome = run(step, seconds_each)
        print(f"{step.title}: {outcome.verdict} ({outcome.seconds:.0f} s)", flush=True)
        passed &= outcome.verdict == "passed" or (step.optional and outcome.verdict.startswith(_NOT_RUN))
        summary.append(f"| {step.title} | {outcome.verdict} | {outcome.seconds:.0f} |")
        sections.append(f"\n## {step.title}\n\n`python -m {shlex.join(step.arguments)}`\n\n{outcome.text}")
        result.write_text("\n".join([heading, *summary, *sections, ""]), encoding="utf-8")
    return passed


def _stop(process: "subprocess.Popen[str]") -> tuple[str, str]:
    """Interrupts first, so that pytest reports what it has so far."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
    try:
        return process.communicate(timeout=_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return process.communicate()


def _quoted(log: str) -> str:
    return "\n".join(["```text", *log.splitlines()[-_LOG_LINES:], "```"]) if log.strip() else ""


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/gpu-check"), help="gets gpu-check.md")
    known = list(steps(Path(), Path()))
    parser.add_argument("--part", nargs="+", choices=known, help="only these, into a file named after them")
    parser.add_argument("--rehearse", action="store_true", help="launch each part on the CPU, at toy sizes")
    arguments = parser.parse_args(argv)
    folder, parts = arguments.output, arguments.part or []
    if not (machine.ON_GPU or arguments.rehearse):
        sys.exit("The GPU check needs a GPU, and torch sees none. --rehearse launches its parts on the CPU.")
    folder.mkdir(parents=True, exist_ok=True)
    result = folder / f"{'-'.join(['rehearsal' if arguments.rehearse else 'gpu-check', *parts])}.md"
    with tempfile.TemporaryDirectory() as scratch:
        every = steps(folder, Path(scratch))
        chosen = [
            rehearsed(part, every[part]) if arguments.rehearse else every[part] for part in parts or known
        ]
        passed = check(chosen, result, PART_SECONDS)
    print(f"Saved as {result}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
