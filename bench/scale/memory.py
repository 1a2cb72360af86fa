"""Resident memory of a whole run, at some number of rows and at ten times as many.

python -m bench.scale.memory [--rows 40000]

Linux only. The model is small and trains for few steps, so that whatever grows with the data shows.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

WORDS = np.array([f"word{number}" for number in range(5000)])
RECIPE = {
    "model": {"layers": 1, "width": 16, "heads": 1},
    "data": {"train": "train.jsonl", "eval": "dev.jsonl"},
    "bias": {"kind": "partial-input", "threshold": 0},
    "method": {"name": "simreg"},
    "train": {"max_steps": 20},
    "output": "run",
}


def write_pairs(path: Path, rows: int) -> None:
    """About 33 words a pair, as in MNLI."""
    random = np.random.default_rng(rows)
    with path.open("w") as file:
        for _ in range(rows):
            premise, hypothesis = (
                " ".join(random.choice(WORDS, random.integers(3, most))) for most in (42, 20)
            )
            row = {"premise": premise, "hypothesis": hypothesis, "label": "abc"[random.integers(3)]}
            file.write(json.dumps(row) + "\n")


def peaks(folder: Path) -> tuple[int, int]:
    """The most that the run held itself, and the most with mapped files, whose pages the system can drop."""
    (folder / "recipe.yaml").write_text(json.dumps(RECIPE))
    command = [sys.executable, "-m", "simreg", "train", "recipe.yaml"]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    most = {"RssAnon": 0, "VmHWM": 0}
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            name, _, value = line.partition(":")
            if name in most:
                most[name] = max(most[name], 1024 * int(value.split()[0]))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(process.returncode)
    return most["RssAnon"], most["VmHWM"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000)
    fewer = parser.parse_args().rows
    lines = ["| Rows | File, MB | Peak own memory, MB | With mapped files, MB |", "|---|---|---|---|"]
    for rows in (fewer, 10 * fewer):
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_pairs(folder / "train.jsonl", rows)
            write_pairs(folder / "dev.jsonl", 1000)
            sizes = ((folder / "train.jsonl").stat().st_size, *peaks(folder))
        lines.append(f"| {rows:,} | " + " | ".join(f"{size / 1e6:,.0f}" for size in sizes) + " |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
