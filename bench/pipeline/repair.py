"""`simreg train`, with a clock around each kind of work."""

import json
import pkgutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from simreg.cli.main import main as simreg
from simreg.runs.finished import Run

# None of these calls another. Training counts its checks, starting the engine and saving.
_WORK = {
    "simreg.training.stages.runner.fit": lambda _, job: f"training the {job.name} model",
    "simreg.training.stages.trained.predict_logits": lambda *_: "scoring",
    "simreg.models.transformer.TokenCollator": lambda *_: "tokenizing",
    "simreg.report.page.write_quick_report": lambda *_: "the report",
}


def main(recipe: Path, keys: list[str]) -> None:
    seconds: dict[str, float] = defaultdict(float)

    def clocked(function: Callable, name: Callable[..., str]) -> Callable:
        def call(*arguments: Any, **keywords: Any) -> Any:
            start, result = time.perf_counter(), function(*arguments, **keywords)
            seconds[name(*arguments)] += time.perf_counter() - start
            return result

        return call

    with ExitStack() as stack:
        for path, name in _WORK.items():
            stack.enter_context(mock.patch(path, clocked(pkgutil.resolve_name(path), name)))
        if status := simreg(["train", str(recipe), *keys]):
            sys.exit(status)
    run, rows = Run.open(recipe.parent / "run"), recipe.with_name("dev.jsonl").read_bytes().splitlines()
    gold = [run.labels.index(json.loads(row)["label"]) for row in rows]

    def right(stage: str) -> list[bool]:
        (logits,) = (x for x in map(np.load, run.model(stage).rglob("logits-*.npy")) if len(x) == len(gold))
        return (logits.argmax(1) == gold).tolist()

    result = {"parts": seconds, "right": right("main"), "bias_right": run.bias and right("bias")}
    recipe.with_name("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
