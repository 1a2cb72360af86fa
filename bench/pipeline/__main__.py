"""Training and a repair beside the Transformers Trainer, as whole processes: python -m bench.pipeline"""

import argparse
import json
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.loss.machine import describe

RIVAL, REPAIR = "Trainer, grouped by length", "SimReg: bias model, guide and main model"
# Each leaves in result.json its parts' seconds, and which rows it got right.
CONTENDERS = {
    RIVAL: ["bench.pipeline.plain"],
    "SimReg, plain training": ["bench.pipeline.repair", "method=none", "bias=null"],
    REPAIR: ["bench.pipeline.repair"],
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.pipeline", description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--data", type=Path, default=Path("../shared/data/fever"), help="as JSON lines")
    parser.add_argument("--rows", type=int, default=4096, help="to train on; a quarter as many are scored")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--dropout", type=float, default=0.1, help="for every contender")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-length", type=int, default=256)
    parser.add_argument("--precision", choices=["fp32", "bf16-mixed"], default="fp32")
    parser.add_argument("keys", nargs="*", metavar="key=value", help="for the repair")
    return parser.parse_args()


def write_recipe(arguments: argparse.Namespace, folder: Path) -> Path:
    """Every contender reads its settings from this one file."""
    for name, rows in (("train.jsonl", arguments.rows), ("dev.jsonl", arguments.rows // 4)):
        with (arguments.data / name).open("rb") as lines:
            (folder / name).write_bytes(b"".join(islice(lines, rows)))
    recipe = {
        "model": arguments.model,
        "data": {
            "train": str(folder / "train.jsonl"),
            "eval": {"dev": str(folder / "dev.jsonl")},
            "max_length": arguments.max_length,
        },
        "bias": {"kind": "partial-input", "field": "claim", "threshold": 0.8},
        "method": {"name": "simreg", "guide": {"train": {"balance": "classes"}}},
        "train": {
            "epochs": arguments.epochs,
            "batch_size": 32,
            "lr": 1e-4,
            "dropout": arguments.dropout,
            "seed": arguments.seed,
        },
        "precision": arguments.precision,
        "baseline": False,
        "output": str(folder / "run"),
    }
    (file := folder / "recipe.yaml").write_text(json.dumps(recipe))
    return file


def main() -> None:
    arguments, results = parse_arguments(), {}
    for name, (module, *keys) in CONTENDERS.items():
        with TemporaryDirectory() as scratch:
            recipe, start = write_recipe(arguments, Path(scratch)), time.perf_counter()
            command = [sys.executable, "-m", module, recipe, *(keys or arguments.keys * (name != RIVAL))]
            if subprocess.run(command, stdout=sys.stderr).returncode:
                sys.exit(f"The run '{name}' has stopped, so there is nothing to compare.")
            whole = time.perf_counter() - start
            results[name] = json.loads(recipe.with_name("result.json").read_text()) | {"whole": whole}
            results[name]["parts"]["start-up and the rest"] = whole - sum(results[name]["parts"].values())
    print(f"{describe()}. {arguments.model}, {arguments.rows:,} rows, {arguments.precision}.\n")
    misled = ~np.array(results[REPAIR]["bias_right"])
    print(f"| Run | Whole process, s | × Trainer | Accuracy | On {misled.sum()} rows whose claim misleads |")
    print("|---|--:|--:|--:|--:|")
    for name, result in results.items():
        whole, right = result["whole"], np.array(result["right"])
        scores = f"{right.mean():.1%} | {right[misled].mean():.1%}"
        print(f"| {name} | {whole:.0f} | {whole / results[RIVAL]['whole']:.2f} | {scores} |")
    for name, result in results.items():
        print(f"\n{name}:", ", ".join(f"{part} {spent:.1f} s" for part, spent in result["parts"].items()))


if __name__ == "__main__":
    main()
