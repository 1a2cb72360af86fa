"""`simreg mend` against word overlap in a public NLI model: python -m bench.results.nli minilm"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from bench.results.plain import DATA, Model

MODELS = {"minilm": "cross-encoder/nli-MiniLM2-L6-H768", "deberta": "cross-encoder/nli-deberta-v3-xsmall"}
PAWS_ROWS = 2000


def challenges(path: str | Path) -> dict[str, float]:
    """Neither set is shown to the run."""
    model, found = Model(path), {}
    hans = pd.read_json(DATA / "hans/eval.jsonl", lines=True)
    paws = pd.read_csv(DATA / "paws/wiki_dev.tsv", sep="\t", quoting=3)[:PAWS_ROWS]
    for name, first, second, follows in (
        ("HANS", hans.premise, hans.hypothesis, hans.label == "entailment"),
        ("PAWS", paws.sentence1, paws.sentence2, paws.label == 1),
    ):
        p, entailment = model([*first], [*second]), model.output("entailment")
        found |= {
            name: np.mean((p.argmax(1) == entailment) == follows),
            f"{name} AUC": roc_auc_score(follows, p[:, entailment]),
        }
    return {name: round(100 * float(each), 1) for name, each in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("keys", nargs="*", help="recipe keys to change")
    parser.add_argument("--output", type=Path, default=Path("runs/nli"), help="finished runs are kept")
    arguments = parser.parse_args()
    model, folder, started = MODELS[arguments.model], arguments.output / arguments.model, time.perf_counter()
    sets = DATA / "mnli/train.jsonl", "--eval", DATA / "mnli/dev_matched.jsonl"
    keys = "bias.kind=lexical-overlap", *arguments.keys
    subprocess.run([sys.executable, "-m", "simreg", "mend", model, *sets, *keys, "-o", folder], check=True)
    print(f"It took {(time.perf_counter() - started) / 60:.1f} minutes.", flush=True)
    for name, path in (("mended", folder / "model"), ("the model", model)):
        print(name, challenges(path), flush=True)


if __name__ == "__main__":
    main()
