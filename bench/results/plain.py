"""Saved models in plain Transformers, so that no code of ours scores its own results."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

import simreg

DATA = Path("../shared/data")
SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"


class Model:
    def __init__(self, path: str | Path) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(path)
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(path)

    @torch.no_grad()
    def __call__(self, *columns: list[str]) -> np.ndarray:
        """Probabilities, for one column of texts or two."""
        order = np.argsort([sum(map(len, row)) for row in zip(*columns, strict=True)])
        logits = []
        for part in np.array_split(order, -(-len(order) // 16)):
            texts = ([column[at] for at in part] for column in columns)
            logits.append(
                self.model(
                    **self.tokenizer(*texts, padding=True, truncation=True, return_tensors="pt")
                ).logits
            )
        found = torch.cat(logits)[order.argsort()]
        is_multi_label = self.model.config.problem_type == "multi_label_classification"
        return (found.sigmoid() if is_multi_label else found.softmax(1)).numpy()

    def output(self, name: str) -> int:
        return next(at for at, each in self.model.config.id2label.items() if each.lower() == name.lower())

    def filled(self, sentences: list[str], words: list[str]) -> np.ndarray:
        return self([each.format(word) for each in sentences for word in words]).reshape(
            len(sentences), len(words), -1
        )

    def gap(self, sentences: list[str], words: list[str]) -> float:
        p = self.filled(sentences, words)
        return 100 * np.mean(
            [abs(p[:, a] - p[:, b]).max(axis=1) for a, b in combinations(range(len(words)), 2)]
        )


def splits_of(name: str) -> dict[str, pd.DataFrame]:
    """The training, development and test rows of a set of single texts, as `text` and a `label` of 0 or 1."""
    if name == "sexism":
        rows = pd.read_csv(DATA / "sexism/all.csv")
        rows["label"] = (rows.label_sexist == "sexist").astype(int)
        return {
            split: rows[rows.split == split][["text", "label"]].reset_index(drop=True)
            for split in ("train", "dev", "test")
        }
    if name == "tweets":
        found = {split: pd.read_csv(DATA / f"tweets/{split}.csv") for split in ("train", "dev", "test")}
        return {
            split: rows.assign(label=(rows.label == "hateful").astype(int)) for split, rows in found.items()
        }
    train, test = (
        pd.read_csv(DATA / f"sst2/{split}.tsv", sep="\t", quoting=3).rename(columns={"sentence": "text"})
        for split in ("train", "dev")
    )
    return {"train": train[1500:].reset_index(drop=True), "dev": train[:1500], "test": test}


def trained(rows: pd.DataFrame, test: pd.DataFrame, folder: Path, seed: int, **train: object) -> Path:
    """The 2-layer BERT after plain training."""
    settings = {"epochs": 2, "lr": 2e-4, "batch_size": 32, "seed": seed, "on_collapse": "warn"} | train
    keys = {"model": SMALL_BERT, "method": "none", "baseline": False, "train": settings}
    if not (folder / "metrics.json").exists():
        simreg.debias(rows, test[:200], output=folder, **keys)
    return folder / "model"
