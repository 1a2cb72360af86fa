"""FEVER from other starts: python -m bench.results.starts mend, or lora"""

import argparse
import random
from pathlib import Path

from bench.results.runs import cpu_seconds, outcomes, print_row, train
from simreg.verdict.estimate import Seeds

FEVER = Path("../shared/data/fever")
REPAIR = "method.weight=auto max_loss=1.5"
MEND = "baseline={plain} model={plain} train.max_steps=100 method.guide.train.max_steps=100"
SAMPLES = "data.train={output}/fever-train.jsonl data.eval.dev={output}/fever-dev.jsonl"
# Each table's recipe and settings. A setting's time leaves out the stages that an earlier one has trained.
TABLES = {
    "mend": (
        "fever",
        {
            "plain": "method=none bias=null",
            "from the start": REPAIR,
            "mended": f"{MEND} {REPAIR}",
            "mended by subtract": f"{MEND} method=subtract max_loss=1.5",
        },
    ),
    "lora": (
        "fever-lora",
        {
            "plain": f"{SAMPLES} method=none bias=null",
            "simreg": SAMPLES,
            "subtract": f"{SAMPLES} method=subtract max_loss=1.5",
        },
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default=Path("runs/starts"), help="finished runs are kept")
    arguments = parser.parse_args()
    (recipe, settings), output = TABLES[arguments.table], arguments.output
    output.mkdir(parents=True, exist_ok=True)
    for name, count in (("train", 4096), ("dev", 1000)):
        lines = (FEVER / f"{name}.jsonl").read_bytes().splitlines(keepends=True)
        (output / f"fever-{name}.jsonl").write_bytes(b"".join(random.Random(0).sample(lines, count)))
    runs = {setting: [] for setting in settings}
    for seed in arguments.seeds:
        for setting, changes in settings.items():
            plain = runs["plain"][-1].model("main") if runs["plain"] else None
            runs[setting].append(
                train(recipe, setting, changes.format(plain=plain, output=output), seed, output)
            )
    print("| | dev | symmetric | CPU seconds | Verdicts |")
    for setting, seeds in runs.items():
        scores = [[each["accuracy"] for each in run.metrics["main"].values()] for run in seeds]
        print_row(setting, scores, f"{Seeds(cpu_seconds(seeds)):.0f}", outcomes(seeds))


if __name__ == "__main__":
    main()
