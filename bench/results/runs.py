"""One run of a table, and one of its rows."""

import re
import time
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from simreg.runs.finished import Run
from simreg.runs.pipeline.run import Pipeline
from simreg.runs.recipes.load import load_recipe
from simreg.verdict.estimate import Seeds

_SECONDS_FILE = "cpu-seconds.txt"


def train(
    table: str,
    setting: str,
    changes: str | list[str],
    seed: int,
    output: Path,
    lenders: list[Path] | None = None,
) -> Run:
    """A stage that one of the `lenders` has trained is taken from there. By default all settings lend."""
    folder = output / table / re.sub(r"\W+", "-", setting) / f"seed-{seed}"
    if (folder / "metrics.json").is_file():
        return Run.open(folder)
    source = table if table == "demo" else f"bench/results/{table}.yaml"
    changes = changes.split() if isinstance(changes, str) else changes
    recipe = load_recipe(source, [*changes, f"train.seed={seed}", f"output={folder}"])
    others = [file.parent for file in (output / table).glob(f"*/seed-{seed}/run.json")]
    started = time.process_time()
    run = Pipeline.checked(recipe, others if lenders is None else lenders).run()
    (folder / _SECONDS_FILE).write_text(f"{time.process_time() - started}")
    return run


def cpu_seconds(runs: list[Run]) -> np.ndarray:
    return np.array([float((run.folder / _SECONDS_FILE).read_text()) for run in runs])


def outcomes(runs: list[Run]) -> str:
    counts = Counter(run.verdict(allow_code=False).outcome for run in runs)
    return ", ".join(f"{outcome} {count}" for outcome, count in counts.most_common())


def print_row(name: str, shares: ArrayLike, *remarks: str) -> None:
    """`shares` has a row for each seed."""
    cells = (f"{Seeds(column):.1f}" for column in 100 * np.asarray(shares).T)
    print(f"| {' | '.join([name, *cells, *remarks])} |")
