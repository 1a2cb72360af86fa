"""Plain training and a whole repair, beside the Transformers Trainer: python -m bench.pipeline"""

import argparse
import json
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from transformers import AutoConfig

from bench.loss.machine import describe

RIVAL = "Trainer, grouped by length"
# Each leaves its parts' seconds and its accuracy in result.json.
CONTENDERS = {
    RIVAL: ["bench.pipeline.plain"],
    "SimReg, plain training": ["bench.pipeline.repair", "method=none", "bias=null"],
    "SimReg: bias model, guide and main model": ["bench.pipeline.repair"],
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.pipeline", description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--data", type=Path, default=Path("../shared/data/fever"), help="as JSON lines")
    parser.add_argument("--rows", type=int, default=4096, help="to train on; a sixteenth as many are scored")
    parser.add_argument("--max-length", type=int, default=256)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    return parser.parse_args()


def write_recipe(arguments: argparse.Namespace, folder: Path) -> Path:
    """Every contender reads its settings from this one file."""
    for name, rows in (("train.jsonl", arguments.rows), ("dev.jsonl", arguments.rows // 16)):
        with (arguments.data / name).open("rb") as lines:
            (folder / name).write_bytes(b"".join(islice(lines, rows)))
    recipe = {
        "model": arguments.model,
        "data": {
            "train": str(folder / "train.jsonl"),
            "eval": {"dev": str(folder / "dev.jsonl")},
            "max_length": arguments.max_length,
        },
        "bias": {"kind": "partial-input", "field": "claim"},
        "method": {"name": "simreg"},
        "train": {"epochs": 1, "batch_size": 64, "lr": 1e-4},
        "precision": arguments.precision,
        "baseline": False,
        "output": str(folder / "run"),
    }
    (file := folder / "recipe.yaml").write_text(json.dumps(recipe))
    return file


def main() -> None:
    arguments, results = parse_arguments(), {}
    top = f"train.top_layers={AutoConfig.from_pretrained(arguments.model).num_hidden_layers // 2}"
    for name, (module, *keys) in (CONTENDERS | {f"The same, {top}": ["bench.pipeline.repair", top]}).items():
        with TemporaryDirectory() as scratch:
            recipe, start = write_recipe(arguments, Path(scratch)), time.perf_counter()
            subprocess.run([sys.executable, "-m", module, recipe, *keys], check=True, stdout=sys.stderr)
            whole = time.perf_counter() - start
            results[name] = json.loads(recipe.with_name("result.json").read_text()) | {"whole": whole}
    print(f"{describe()}. {arguments.model}, {arguments.rows:,} rows.\n")
    print(
        "| Run | Training, s | × Trainer | Whole run, s | × Trainer | Accuracy |\n|---|--:|--:|--:|--:|--:|"
    )
    for result in results.values():
        result["training"] = sum(spent for part, spent in result["parts"].items() if "training" in part)
    for name, result in results.items():
        times = (
            f"{result[key]:.1f} | {result[key] / results[RIVAL][key]:.2f}" for key in ("training", "whole")
        )
        print(f"| {name} | {' | '.join(times)} | {result['accuracy']:.1%} |")
    for name, result in results.items():
        print(f"\n{name}:", ", ".join(f"{part} {spent:.1f} s" for part, spent in result["parts"].items()))


if __name__ == "__main__":
    main()
