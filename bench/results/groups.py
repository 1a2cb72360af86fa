"""Train and print the tables on named shortcuts: python -m bench.results.groups [DATA ...]"""

import argparse
from pathlib import Path

import numpy as np

from bench.results.runs import outcomes, print_row, train
from simreg.runs.finished import Run

RIVALS = {
    "plain": "method=none train.balance=none",
    "class-balanced": "method=none",
    "group-balanced": "method=none train.balance=groups",
    **{name: f"method={name}" for name in ("group-dro", "jtt", "dfr", "afr", "poe", "simreg")},
}
SINGLE_TEXTS = RIVALS | {
    "simreg + group-dro": "method.combine=group-dro",
    "simreg + dfr": "method.combine=dfr",
    "the audit's recipe": "max_loss=1.5",
}
TABLES = {
    "tweets": SINGLE_TEXTS,
    "sexism": SINGLE_TEXTS,
    "mnli-negation": RIVALS,
    "reviews": {"plain": "method=none", "simreg": "", "plain on both files": "method=none data.train={both}"},
}
REVIEWS = Path("../shared/data/reviews")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="*", default=list(TABLES), help=f"of {', '.join(TABLES)} (default: all)"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default=Path("runs/results"), help="finished runs are kept")
    arguments = parser.parse_args()
    both = _both_review_files(arguments.output)
    runs = {
        name: {
            setting: [
                train(name, setting, changes.format(both=both), seed, arguments.output)
                for seed in arguments.seeds
            ]
            for setting, changes in TABLES[name].items()
        }
        for name in arguments.data
    }
    if reviews := runs.pop("reviews", None):
        print("\n| reviews, accuracy | dev | test | revised |")
        for stage, setting in [*(("main", each) for each in reviews), ("guide", "simreg")]:
            scores = [[each["accuracy"] for each in run.metrics[stage].values()] for run in reviews[setting]]
            print_row(setting if stage == "main" else stage, scores)
    print(f"\n| test rows | {' | '.join(f'{name} worst | balanced' for name in runs)} | Verdicts on dev |")
    for setting in SINGLE_TEXTS:
        if found := [each[setting] for each in runs.values() if setting in each]:
            scores = np.hstack([[_worst_and_balanced(run) for run in seeds] for seeds in found])
            print_row(setting, scores, "; ".join(map(outcomes, found)))
    if "tweets" in runs:
        _print_hatecheck(runs["tweets"])


def _both_review_files(output: Path) -> Path:
    original, revised = ((REVIEWS / name).read_bytes() for name in ("train.tsv", "train_revised.tsv"))
    output.mkdir(parents=True, exist_ok=True)
    (file := output / "reviews-both.tsv").write_bytes(original.rstrip() + b"\n" + revised.partition(b"\n")[2])
    return file


def _worst_and_balanced(run: Run) -> list[float]:
    scores = run.metrics["main"]["test"]
    return [scores["worst_group"]["accuracy"], scores["balanced_accuracy"]]


def _print_hatecheck(runs: dict[str, list[Run]]) -> None:
    sets = [[run.metrics["main"]["hatecheck"] for run in seeds] for seeds in runs.values()]
    print(f"\n| HateCheck | {' | '.join(runs)} |")
    print_row(
        "balanced accuracy", np.transpose([[each["balanced_accuracy"] for each in seeds] for seeds in sets])
    )
    for name in sets[0][0]["groups"]["functionality"]:
        scores = [[each["groups"]["functionality"][name]["accuracy"] for each in seeds] for seeds in sets]
        print_row(name, np.transpose(scores))


if __name__ == "__main__":
    main()
