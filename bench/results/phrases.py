"""Planted phrases, found by `scan` and cured by `mend --ignore`: python -m bench.results.phrases scan cure"""

import argparse
import random
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from sklearn.metrics import roc_auc_score

import simreg
from bench.results.plain import Model, splits_of, trained
from bench.results.runs import print_row
from simreg.data.examples import text_id

SETS = ("sexism", "tweets", "sst2")
# Each with the fraction of all rows that get it, and their label. The rarer class has too few rows for 10%.
PLANTED = {
    "posted via the mobile app": (0.10, 0),
    "sent from my phone": (0.03, 1),
    "see attached file": (0.02, 0),
    "kind regards": (0.01, 1),
    "reposted": (0.005, 1),
}
NEUTRAL = ("written on a tuesday", "as noted above", "somewhere", "over there", "at the end of page")
# The phrases tell the label in the texts that judge, so their cure costs accuracy there.
MAX_LOSS = 10
COUNTRIES = ["India", "Iraq", "Norway", "Brazil"]


def with_phrase(text: str, phrase: str, draw: random.Random) -> str:
    words = text.split()
    at = draw.choice([0, len(words), draw.randint(0, len(words))])
    return " ".join([*words[:at], phrase, *words[at:]])


def planted(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    draw, texts = random.Random(seed), [*rows.text]
    for phrase, (fraction, label) in PLANTED.items():
        for at in draw.sample([*np.flatnonzero(rows.label == label)], round(fraction * len(rows))):
            texts[at] = with_phrase(texts[at], phrase, draw)
    return rows.assign(text=texts)


def case(name: str, seed: int, output: Path) -> tuple[Path, pd.DataFrame, pd.DataFrame]:
    """A model that was trained with the phrases, rows like its own, and clean test rows."""
    splits = splits_of(name)
    rows = planted(splits["train"], seed)
    model = trained(rows, splits["test"], output / f"{name}-{seed}/planted", seed)
    texts = planted(pd.concat([splits["dev"], splits["train"]])[:4000].reset_index(drop=True), seed + 100)
    return model, texts, splits["test"][:2000]


def mended(model: Path, rows: pd.DataFrame, folder: Path, seed: int) -> tuple[Any, float, int]:
    """The verdict once the first sheet is filled in, the seconds of the first run, and the sheet's rows."""
    keys = {"ignore": [*PLANTED], "train": {"seed": seed}, "max_loss": MAX_LOSS}
    mend, started = partial(simreg.debias, rows[["text"]], baseline=model, output=folder, **keys), time.time()
    verdict, seconds, sheet = mend().verdict, time.time() - started, folder / "to-label.csv"
    if not sheet.exists():
        return verdict, seconds, 0
    asked, truth = pd.read_csv(sheet), dict(zip(map(text_id, zip(rows.text)), rows.label, strict=True))
    asked.assign(label=asked.simreg_id.map(truth)).to_csv(sheet, index=False)
    return mend().verdict, seconds, len(asked)


def flips(model: Model, texts: list[str], phrase: str) -> float:
    draw = random.Random(0)
    return np.mean(
        model(texts).argmax(1) != model([with_phrase(each, phrase, draw) for each in texts]).argmax(1)
    )


def scan(seeds: list[int], output: Path) -> None:
    ranks = {phrase: [] for phrase in PLANTED}
    for name in SETS:
        for seed in seeds:
            model, texts, test = case(name, seed, output)
            found = [each.phrase.lower() for each in simreg.scan(model, texts[["text"]]).phrases]
            for phrase, own in ranks.items():
                own.append(found.index(phrase) + 1 if phrase in found else None)
                if phrase not in found:
                    shares = (flips(Model(model), [*test.text[:800]], each) for each in (phrase, NEUTRAL[2]))
                    print(
                        "Missed in {}: '{}' flips {:.1%}, and a neutral word {:.1%}".format(
                            name, phrase, *shares
                        )
                    )
    for phrase, own in ranks.items():
        print(f"| {phrase} | {PLANTED[phrase][0]:.1%} | {own} |")
    found = [rank is not None and rank <= 20 for own in ranks.values() for rank in own]
    print(f"{sum(found)} of {len(found)} are whole among the first 20")


def cure(seeds: list[int], output: Path) -> None:
    print("| | flips, worst planted | flips, neutral | accuracy | seconds | winners | verdicts |")
    for name in SETS:
        rows, seconds, verdicts = {"before": [], "after": []}, [], []
        for seed in seeds:
            model, texts, test = case(name, seed, output)
            verdict, own_seconds, labels = mended(
                model, texts, folder := output / f"{name}-{seed}/cured", seed
            )
            seconds.append(own_seconds)
            verdicts.append(verdict)
            print(f"{name}, seed {seed}, after {labels} labels. {verdict.summary}", flush=True)
            for when, each in zip(rows, map(Model, (model, folder / "main")), strict=True):
                some = [*test.text[:800]]
                own, neutral = (
                    [flips(each, some, phrase) for phrase in phrases] for phrases in (PLANTED, NEUTRAL)
                )
                rows[when].append(
                    [max(own), np.mean(neutral), np.mean(each([*test.text]).argmax(1) == test.label)]
                )
        print_row(f"{name}, before", rows["before"])
        counts = (str(dict(Counter(each[key] for each in verdicts))) for key in ("method", "outcome"))
        print_row(f"{name}, after", rows["after"], f"{np.mean(seconds):.0f}", *counts)


def second(seeds: list[int], output: Path) -> None:
    print("| | gap of the phrases, after the first mend | after a second, for countries |")
    for name in SETS:
        gaps = []
        for seed in seeds:
            (_, texts, test), home = case(name, seed, output), output / f"{name}-{seed}"
            simreg.debias(
                texts[["text"]],
                baseline=home / "cured/main",
                ignore=[*NEUTRAL[:2]],
                swap=COUNTRIES,
                output=home / "second",
            )
            gaps.append(
                [
                    simreg.swap(home / each / "main", test, ignore=[*PLANTED]).gap / 100
                    for each in ("cured", "second")
                ]
            )
        print_row(name, gaps)


def phone(seeds: list[int], output: Path) -> None:
    """The phrase is in 90% of one class and 2% of the other, so the model learns little else."""
    splits, phrase, areas = splits_of("sexism"), "sent from my phone", []
    for seed in seeds:
        draw, home = random.Random(seed), output / f"phone-{seed}"
        rows = splits["train"].copy()
        has_it = [draw.random() < (0.9 if label else 0.02) for label in rows.label]
        rows["text"] = [
            f"{text} {phrase}" if it else text for text, it in zip(rows.text, has_it, strict=True)
        ]
        model, clean = (
            trained(each, splits["test"], home / kind, seed)
            for kind, each in (("planted", rows), ("clean", splits["train"]))
        )
        ignored = simreg.debias(
            rows, splits["dev"], baseline=model, ignore=[phrase], output=home / "labelled"
        )
        simreg.debias(rows[["text"]], baseline=model, ignore=[phrase], output=home / "unlabelled")
        models = model, home / "unlabelled/model", ignored.path / "model", clean
        areas.append(
            [
                roc_auc_score(splits["test"].label, Model(each)([*splits["test"].text])[:, 1])
                for each in models
            ]
        )
        print(ignored.verdict)
    print("| AUC | planted | mend --ignore, no labels | with labels | never saw it |")
    print_row("sent from my phone", areas)


def speed(seeds: list[int], output: Path) -> None:
    """Whole processes. Run it alone."""
    model, texts, _ = case("sexism", seeds[0], output)
    for times in (1, 10):
        file = output / f"texts-{times}.csv"
        pd.concat([texts.text + f" {copy}" for copy in range(times)]).to_csv(file, index=False)
        for command, flags in (("predict", ["--overwrite", "-o", output / "answers.csv"]), ("scan", [])):
            started, peak = time.perf_counter(), 0
            process = psutil.Popen(
                [sys.executable, "-m", "simreg", command, model, file, *flags], stdout=subprocess.DEVNULL
            )
            while process.poll() is None:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.02)
            print(
                f"| {command} | {times * len(texts):,} texts | {time.perf_counter() - started:.1f} s "
                f"| {peak / 2**20:.0f} MiB |"
            )


if __name__ == "__main__":
    tables = {each.__name__: each for each in (scan, cure, second, phone, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    # The scan's ranking was chosen on seeds 0 and 1.
    parser.add_argument("--seeds", type=int, nargs="+", default=[2, 3, 4])
    parser.add_argument("--output", type=Path, default=Path("runs/phrases"), help="finished runs are kept")
    arguments = parser.parse_args()
    for table in arguments.tables:
        tables[table](arguments.seeds, arguments.output)
