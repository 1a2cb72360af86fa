"""`train.patience` beside the last step, on few rows and many epochs: python -m bench.results.stopping"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss

import simreg
from bench.results.plain import SMALL_BERT, Model, splits_of
from bench.results.runs import print_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default=Path("runs/stopping"), help="finished runs are kept")
    arguments = parser.parse_args()
    train, development, test = splits_of("sexism").values()
    print("| | test accuracy | test loss, in hundredths | steps |")
    for patience in (None, 3):
        rows, steps = [], []
        for seed in arguments.seeds:
            folder = arguments.output / f"{patience}-{seed}"
            keys = {"epochs": 60, "lr": 2e-4, "batch_size": 32, "seed": seed, "patience": patience}
            plain = {"model": SMALL_BERT, "method": "none", "baseline": False, "train": keys}
            simreg.debias(train.sample(600, random_state=seed), development, output=folder, **plain)
            chances = Model(folder / "model")([*test.text])
            rows.append([np.mean(chances.argmax(1) == test.label), log_loss(test.label, chances)])
            steps.append((folder / "main/simreg/log.jsonl").read_text().count("\n"))
        print_row(f"patience: {patience}", rows, str(steps))


if __name__ == "__main__":
    main()
