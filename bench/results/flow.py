"""Scan, mend and check, for a public sentiment model that meets tweets: python -m bench.results.flow"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import simreg
from bench.results.plain import DATA, Model

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# What a user would tick on the scan's page.
TICKED = ["RT @user", "user"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("runs/flow"), help="a finished run is kept")
    folder = parser.parse_args().output
    # The tweets' labels are about hate, and say nothing of sentiment.
    texts, unseen = (pd.read_csv(DATA / f"tweets/{name}.csv")[["text"]] for name in ("dev", "test"))
    reviews = pd.read_csv(DATA / "sst2/dev.tsv", sep="\t", quoting=3)
    print(simreg.scan(MODEL, texts))
    started = time.perf_counter()
    print(simreg.debias(texts, baseline=MODEL, ignore=TICKED, output=folder).verdict)
    print(f"It took {(time.perf_counter() - started) / 60:.1f} minutes.")
    for name, path in {"the model": MODEL, "the repair": folder / "main"}.items():
        accuracy = np.mean(Model(path)([*reviews.sentence]).argmax(axis=1) == reviews.label)
        print(f"{name}: SST-2 accuracy {accuracy:.1%}\n{simreg.swap(path, unseen[:500], ignore=TICKED)}")


if __name__ == "__main__":
    main()
