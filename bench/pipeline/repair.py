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

# None of these calls another.
_WORK = {
    "simreg.training.loop._update": lambda job, *_: f"steps of the {job.name} model",
    "simreg.stages.trained.predict_logits": lambda *_: "scoring",
    "simreg.models.transformer.TokenFeed": lambda *_: "tokenizing",
    "simreg.stages.runner._save": lambda *_: "saving",
    "simreg.report.quick.write_quick_report": lambda *_: "the report",
}


def main(recipe: Path) -> int:
    seconds: dict[str, float] = defaultdict(float)

    def clocked(function: Callable, name: Callable[..., str]) -> Callable:
        def call(*arguments: Any) -> Any:
            start, result = time.perf_counter(), function(*arguments)
            seconds[name(*arguments)] += time.perf_counter() - start
            return result

        return call

    with ExitStack() as stack:
        for path, name in _WORK.items():
            stack.enter_context(mock.patch(path, clocked(pkgutil.resolve_name(path), name)))
        status = simreg(["train", str(recipe)])
    recipe.with_name("parts.json").write_text(json.dumps(seconds))
    return status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
