"""Train and print one table of docs/results.md: python -m bench.results fever"""

import argparse
from pathlib import Path

from bench.results.runs import outcomes, print_row, train

VARIANTS = {
    "gradients": "method.target=gradients",
    "away": "method.direction=away",
    "gradients-away": "method.target=gradients method.direction=away",
}
# Each table's settings, as overrides of its recipe.
TABLES = {
    "demo": {"auto": "", **VARIANTS, "gradients": "method.target=gradients method.weight=10"},
    "synthetic-mnli": {
        "auto": "method.weight=auto",
        "gradients": VARIANTS["gradients"],
        "poe": "method=poe",
        "subtract": "method=subtract",
    },
    "fever": {
        "auto": "method.weight=auto max_loss=1.5",
        "poe": "method=poe max_loss=1.5",
        "subtract": "method=subtract max_loss=1.5",
        "simreg": "",
        **VARIANTS,
    },
    "fever-minilm": {
        "simreg": "",
        "gradients": VARIANTS["gradients"],
        "poe": "method=poe",
        "subtract": "method=subtract max_loss=1.5",
    },
}
FIVE_SEEDS = {("fever", name) for name in ("auto", "poe", "subtract")}


def accuracies(scores: dict) -> dict[str, float]:
    found = {name: each["accuracy"] for name, each in scores.items()}
    is_planted = "dev/anti-biased" in found
    return found if is_planted else found | {"dev conflicting": scores["dev"]["conflicting"]["accuracy"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--output", type=Path, default=Path("runs/results"), help="finished runs are kept")
    arguments = parser.parse_args()
    table = arguments.table
    runs = {
        setting: [
            train(table, setting, changes, seed, arguments.output)
            for seed in range(5 if (table, setting) in FIVE_SEEDS else 3)
        ]
        for setting, changes in TABLES[table].items()
    }
    first = next(iter(runs.values()))
    columns = sorted(accuracies(first[0].metrics["main"]))

    def show(name: str, seeds: list[dict[str, float]], *remarks: str) -> None:
        print_row(
            f"{name}, {len(seeds)} seeds", [[seed[each] for each in columns] for seed in seeds], *remarks
        )

    print(f"| | {' | '.join(columns)} | Verdicts |")
    for stage in ("baseline", "bias", "guide"):
        show(stage, [accuracies(run.metrics[stage]) for run in first])
    for setting, seeds in runs.items():
        show(setting, [accuracies(run.metrics["main"]) for run in seeds], outcomes(seeds))
        if "max_loss" in TABLES[table][setting]:
            show(f"{setting} without max_loss", [run.curve["points"][-1]["accuracy"] for run in seeds])


if __name__ == "__main__":
    main()
