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

from simreg.cli.main import main as simreg

# None of these calls another. Training counts its checks, starting the engine and saving.
_WORK = {
    "simreg.stages.runner.fit": lambda _, job: f"training the {job.name} model",
    "simreg.stages.trained.predict_logits": lambda *_: "scoring",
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
    scores = json.loads((recipe.parent / "run/metrics.json").read_text())["main"]["dev"]
    recipe.with_name("result.json").write_text(json.dumps({"parts": seconds, "accuracy": scores["accuracy"]}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
