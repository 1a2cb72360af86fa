"""A whole repair beside one plain fine-tuning by the Transformers Trainer: python -m bench.pipeline"""

import argparse
import json
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

CONTENDERS = {
    "Trainer": ["bench.pipeline.plain"],
    "Trainer, grouped by length": ["bench.pipeline.plain", "--group-by-length"],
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
            "eval": str(folder / "dev.jsonl"),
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
    arguments, seconds = parse_arguments(), {}
    with TemporaryDirectory() as scratch:
        recipe = write_recipe(arguments, Path(scratch))
        for name, command in CONTENDERS.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", *command, recipe], check=True, stdout=sys.stderr)
            seconds[name] = time.perf_counter() - start
        parts = json.loads(recipe.with_name("parts.json").read_text())
    parts["imports, loading and the rest"] = seconds[name] - sum(parts.values())
    print("| Run | Seconds | × Trainer |\n|---|--:|--:|")
    for name, spent in (seconds | {f"of which {part}": spent for part, spent in parts.items()}).items():
        print(f"| {name} | {spent:.0f} | {spent / seconds['Trainer']:.2f} |")


if __name__ == "__main__":
    main()
