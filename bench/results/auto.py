"""`auto` against each of its candidates alone, at the same limit: python -m bench.results.auto [DATA ...]"""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np

from bench.results.runs import cpu_seconds, outcomes, print_row, train
from simreg.data.scoring import metric_of
from simreg.runs.finished import Run

# The sets on which the gain is scored, and then the one on which the cost is.
SETS = {
    "synthetic-mnli": ["dev/anti-biased", "dev"],
    "fever": ["symmetric", "symmetric-0.2", "dev"],
    "tweets": ["test", "test"],
    "sexism": ["test", "test"],
    "mnli-negation": ["test", "test"],
}


def runs_of(data: str, seed: int, output: Path) -> dict[str, Run]:
    """Each takes the baseline and the bias model from "shared", and nothing from any other."""
    shared = train(data, "shared", ["method=none"], seed, output)

    def limited(setting: str, *changes: str) -> Run:
        return train(data, setting, ["max_loss=1.5", *changes], seed, output, [shared.folder])

    runs = {"shared": shared, "auto": limited("auto", "method.name=auto")}
    for candidate in runs["auto"].recipe["method"]["candidates"]:
        runs[candidate["name"]] = limited(
            candidate["name"], f"method={{name: auto, candidates: [{json.dumps(candidate)}]}}"
        )
    return runs


def others_of(data: str, seed: int, output: Path) -> dict[str, Run]:
    """Rivals that are no candidates of `auto`, and so no part of the time that it saves."""
    is_named = data in ("tweets", "sexism", "mnli-negation")
    methods = {"dfr": "dfr"} if is_named else {"subtract, two models": "subtract"}
    return {
        name: train(data, name, f"method={each} max_loss=1.5", seed, output) for name, each in methods.items()
    }


def scores(data: str, run: Run) -> list[float]:
    *hard, whole = (run.metrics["main"][name] for name in SETS[data])
    return [
        *(metric_of(each, run.metric) for each in hard),
        whole["balanced_accuracy" if run.is_named else "accuracy"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=list(SETS), help=f"of {', '.join(SETS)} (default: all)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default=Path("runs/auto"), help="finished runs are kept")
    arguments = parser.parse_args()
    for data in arguments.data:
        seeds = [runs_of(data, seed, arguments.output) for seed in arguments.seeds]
        runs = {setting: [each[setting] for each in seeds] for setting in seeds[0]}
        shared = cpu_seconds(runs["shared"])
        seconds = {
            setting: shared + cpu_seconds(each) * (setting != "shared") for setting, each in runs.items()
        }
        print(f"\n| {data} | {' | '.join(SETS[data])} | CPU seconds | Verdicts |")
        for setting, each in runs.items():
            print_row(
                setting, [scores(data, run) for run in each], f"{seconds[setting].mean():.0f}", outcomes(each)
            )
        others = [others_of(data, seed, arguments.output) for seed in arguments.seeds]
        for setting in others[0]:
            each = [own[setting] for own in others]
            print_row(setting, [scores(data, run) for run in each], "", outcomes(each))
        alone = sum(seconds[setting] for setting in list(runs)[2:])
        winners = Counter(run.verdict(allow_code=False).winner for run in runs["auto"])
        print(f"auto took {np.mean(seconds['auto'] / alone):.2f} of their time, and chose {dict(winners)}")


if __name__ == "__main__":
    main()
