"""Kernel tests, the commands and the benchmarks on a GPU, into one file: python -m bench.gpu_check"""

import argparse
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from bench.gpu_pack import FEVER, SMALL_MODEL, packed_or
from bench.loss import machine

PART_SECONDS = 540
_TARGET = "8192x768_3_layers"
_RIVALS = ["--ways", "textbook", "packed", "packed, recomputing", "train.py"]
_STEP_PARTS = {
    "step": ("A training step", ["--ways", "generic", *_RIVALS[1:]]),
    "sizes": ("A step at other sizes", ["--shapes", "mini", "batch", "long", "large", *_RIVALS]),
    "families": ("A step of the other families", ["--shapes", "deberta", "modernbert", "mpnet", *_RIVALS]),
    "compiled": ("A step under torch.compile", ["--shapes", "base", "mini", "--ways", "compiled"]),
}
# What a rehearsal adds to each part's arguments, so that a CPU ends it soon. The last of a flag counts.
_REHEARSAL = {
    "tests": ["-n", "0", "-k", "published"],
    "commands": ["-n", "0", "-k", "fp16_and_resuming"],
    "target": ["-k", "64x768_5_layers"],
    "loss": ["-k", "cka_64x768"],
    "breakdown": ["--tokens", "64"],
    "products": ["128", "--tokens", "128", "--layers", "1"],
    "routes": ["32"],
    "packed": ["-n", "0", "-k", "plain_steps"],
    **{part: ["--shapes", "tiny", "--batches", "1"] for part in _STEP_PARTS},
    "training": ["--steps", "1"],
    "demo": ["train.max_steps=4", "bias.train.max_steps=4", "bias.threshold=0"],
    "mend": ["train.max_steps=4"],
    "fever": ["train.max_steps=4", "train.batch_size=8", "bias.threshold=0"],
    "pipeline": ["train.max_steps=2", "bias.threshold=0", "--rows", "256", "--epochs", "1"],
}
_TRAINER = ["transformers", "datasets", "deepspeed", "pydantic"]
_GRACE_SECONDS = 10
_LOG_LINES = 40
_NOT_RUN = "not run"
_SECTION = re.compile(r"^<!-- (\w+): ([^\n]*) -->(.*?)<!-- end -->$", re.DOTALL | re.MULTILINE)


class Step(NamedTuple):
    title: str
    arguments: Sequence[str]  # After `python -m`.
    needs: Sequence[str] = ()  # Modules beyond torch and Triton.
    result: Path | None = None  # A Markdown file to quote, in place of what the step prints.
    prints_markdown: bool = True
    environment: Mapping[str, str] = {}


class Outcome(NamedTuple):
    verdict: str
    seconds: float
    text: str


def steps(folder: Path) -> dict[str, Step]:
    """By the name of the part."""
    # Compiling for absent GPUs and the CPU ranks learn nothing from this one.
    kernel_tests = [
        "tests/kernels",
        "-q",
        "--tb=short",
        "-k",
        "not fit_the and not two_ranks and not sanitizer",
    ]

    packed = ["--model", packed_or("model", SMALL_MODEL), "--data", packed_or("fever", FEVER)]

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
        "packed": Step(
            "The packed step against float64",
            ["pytest", "tests/packed", "-q", "--tb=short", "-k", "test_exact or real_gpu", "-n", "8"],
            needs=["pytest", "xdist", *_TRAINER],
            prints_markdown=False,
        ),
        "commands": Step(
            "Every command and method",
            [
                "pytest",
                "tests/pretend",
                "-q",
                "--tb=short",
                "-k",
                "real_gpu",
                "-n",
                "3",
                "--dist",
                "worksteal",
            ],
            needs=["pytest", "xdist", *_TRAINER],
            prints_markdown=False,
        ),
        "demo": Step("The demo under deepspeed", ["bench.jobs", "demo"], _TRAINER),
        "mend": Step("mend, swap and evaluate", ["bench.jobs", "mend"], _TRAINER),
        "fever": Step("The main job on FEVER", ["bench.jobs", "fever"], _TRAINER),
        "pipeline": Step(
            # The small model is never as sure as the benchmark's own threshold.
            "A whole repair",
            ["bench.pipeline", *packed, "--dropout", "0", "bias.threshold=auto"],
            [*_TRAINER, "accelerate"],
        ),
        "target": loss("The loss at 8,192 tokens", "target", _TARGET),
        "loss": loss("The loss at other shapes", "loss", f"not {_TARGET}"),
        "breakdown": Step("Where the loss's time goes", ["bench.loss.breakdown"]),
        "products": Step("Triton's products and the vendor's", ["bench.loss.vendor"]),
        "routes": Step("Routes", ["bench.loss.routes"]),
        **{
            part: Step(title, ["bench.step", *arguments], _TRAINER)
            for part, (title, arguments) in _STEP_PARTS.items()
        },
        "training": Step("A short training", ["bench.loss.training"], needs=["transformers"]),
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


def check(every: Mapping[str, Step], chosen: Sequence[str], result: Path, seconds_each: float) -> bool:
    """Runs the chosen parts and says whether they passed. `result` keeps what it holds of the others."""
    heading, verdicts = f"# GPU check\n\n{machine.describe()}; commit {_commit()}\n", {}
    for part in chosen:
        step = every[part]
        outcome = run(step, seconds_each)
        print(f"{step.title}: {outcome.verdict} ({outcome.seconds:.0f} s)", flush=True)
        command = f"`python -m {shlex.join(step.arguments)}`, {outcome.seconds:.0f} s"
        # Read only now, since parts that time nothing may run side by side.
        earlier = result.read_text(encoding="utf-8") if result.exists() else ""
        found = _SECTION.findall(earlier) if earlier.startswith(heading) else []
        sections = {name: (verdict, text) for name, verdict, text in found}
        sections[part] = outcome.verdict, f"\n## {step.title}\n\n{command}\n\n{outcome.text}\n"
        verdicts = {name: sections.get(name, [_NOT_RUN])[0] for name in every}
        passed = [*verdicts.values()].count("passed")
        lines = [heading, f"{passed} of {len(every)} parts have passed.\n", "| Part | Result |", "|---|---|"]
        lines += [f"| {name} | {verdict} |" for name, verdict in verdicts.items()]
        lines += [
            f"\n<!-- {name}: {verdict} -->{text}<!-- end -->" for name, (verdict, text) in sections.items()
        ]
        result.write_text("\n".join([*lines, ""]), encoding="utf-8")
    return all(verdicts[part] == "passed" for part in chosen)


def _commit() -> str:
    found = shutil.which("git") and subprocess.run(
        ["git", "describe", "--always", "--dirty"], capture_output=True
    )
    return (found and found.stdout.decode().strip()) or "unknown"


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
    parser.add_argument("--part", nargs="+", choices=steps(Path()), help="only these, added to the same file")
    parser.add_argument("--rehearse", action="store_true", help="at toy sizes, on the CPU or a pretend GPU")
    arguments = parser.parse_args(argv)
    folder = arguments.output
    if not (machine.ON_GPU or arguments.rehearse):
        sys.exit("The GPU check needs a GPU, and torch sees none. --rehearse launches its parts on the CPU.")
    folder.mkdir(parents=True, exist_ok=True)
    result, every = folder / ("rehearsal.md" if arguments.rehearse else "gpu-check.md"), steps(folder)
    if arguments.rehearse:
        every = {part: rehearsed(part, step) for part, step in every.items()}
    passed = check(every, arguments.part or list(every), result, PART_SECONDS)
    print(f"Saved as {result}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
