"""Train and print one table of docs/results.md: python -m bench.results fever"""

import argparse
import json
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np

from simreg.verdict.seeds import Seeds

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
        **VARIANTS,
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


def train(table: str, setting: str, seed: int, output: Path) -> Path:
    folder = output / setting / f"seed-{seed}"
    if not (folder / "metrics.json").is_file():
        recipe = table if table == "demo" else f"bench/results/{table}.yaml"
        reuse = [f"--reuse={file.parent}" for file in output.glob(f"*/seed-{seed}/run.json")]
        overrides = [*TABLES[table][setting].split(), f"train.seed={seed}", f"output={folder}"]
        subprocess.run(["deepspeed", "train.py", recipe, *overrides, *reuse], check=True)
    return folder


def read(runs: list[Path], name: str) -> list[dict]:
    return [json.loads((run / name).read_text()) for run in runs]


def accuracies(scores: dict) -> dict[str, float]:
    found = {name: each["accuracy"] for name, each in scores.items()}
    is_planted = "dev/anti-biased" in found
    return found if is_planted else found | {"dev conflicting": scores["dev"]["conflicting"]["accuracy"]}


def print_row(name: str, seeds: list[dict[str, float]], columns: list[str], remark: str = "") -> None:
    values = 100 * np.array([[seed[column] for column in columns] for seed in seeds])
    cells = (f"{Seeds(column):.1f}" for column in values.T)
    print(f"| {name} | {len(seeds)} | {' | '.join(cells)} | {remark} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--output", type=Path, default=Path("runs/results"), help="finished runs are kept")
    arguments = parser.parse_args()
    table = arguments.table
    runs = {
        setting: [
            train(table, setting, seed, arguments.output / table)
            for seed in range(5 if (table, setting) in FIVE_SEEDS else 3)
        ]
        for setting in TABLES[table]
    }
    first = read(next(iter(runs.values())), "metrics.json")
    columns = sorted(accuracies(first[0]["main"]))
    print(f"| | Seeds | {' | '.join(columns)} | Verdicts |")
    for stage in ("baseline", "bias", "guide"):
        print_row(stage, [accuracies(metrics[stage]) for metrics in first], columns)
    for setting, folders in runs.items():
        outcomes = Counter(verdict["outcome"] for verdict in read(folders, "verdict.json"))
        remark = ", ".join(f"{outcome} {count}" for outcome, count in outcomes.most_common())
        print_row(
            setting, [accuracies(each["main"]) for each in read(folders, "metrics.json")], columns, remark
        )
        if "max_loss" in TABLES[table][setting]:
            whole = [curve["points"][-1]["accuracy"] for curve in read(folders, "curve.json")]
            print_row(f"{setting}, without max_loss", whole, columns)


if __name__ == "__main__":
    main()
