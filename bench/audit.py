"""CPU time and peak memory of `simreg audit` on generated pairs, at two sizes ten times apart.

python bench/audit.py [--rows 400000] [AUDIT FLAGS, such as --phrases-only]
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

VOCABULARY = 80_000
LABELS = ("entailment", "neutral", "contradiction")
MEAN_WORDS = {"premise": 22, "hypothesis": 11}


def write_pairs(path: Path, rows: int) -> None:
    """Words are drawn independently by Zipf's law, which gives more distinct bigrams than real text has."""
    import numpy as np

    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, VOCABULARY + 1)
    vocabulary = np.array([f"w{number}" for number in range(VOCABULARY)], object)
    texts = {}
    for field, mean in MEAN_WORDS.items():
        lengths = 1 + rng.poisson(mean - 1, rows)
        words = rng.choice(vocabulary, lengths.sum(), p=frequencies / frequencies.sum())
        texts[field] = [" ".join(text) for text in np.split(words, np.cumsum(lengths)[:-1])]
    with path.open("w") as file:
        for premise, hypothesis, label in zip(*texts.values(), rng.choice(LABELS, rows), strict=True):
            if label == "contradiction" and rng.random() < 0.2:
                hypothesis += " did not"
            file.write(json.dumps({"premise": premise, "hypothesis": hypothesis, "label": label}) + "\n")


def measure(path: Path, flags: list[str]) -> tuple[float, float, float]:
    """Seconds for the imports, seconds for the audit with its reading, and peak GiB."""
    start = time.process_time()
    command = import_module("simreg.cli.main")
    import_module("simreg.diagnosis.audit.api")
    if "--phrases-only" not in flags:
        import_module("simreg.diagnosis.audit.cheap_models")
    imported = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(io.StringIO()):
        assert command.main(["audit", str(path), "--json", *flags]) == 0
    finished = time.process_time()
    report = json.loads(output.getvalue())
    if report["field"] == "hypothesis" and report["ngrams"] == [2]:
        assert report["phrases"]["contradiction"][0]["phrase"] == "did not"
    return imported - start, finished - imported, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=400_000)
    arguments, flags = parser.parse_known_args()
    print(f"{'pairs':>9} {'imports s':>10} {'audit s':>8} {'total s':>8} {'peak GiB':>9}")
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in (arguments.rows // 10, arguments.rows):
            in_fresh_process(write_pairs, path := Path(folder) / f"{rows}.jsonl", rows)
            imports, audit, memory = in_fresh_process(measure, path, flags)
            print(
                f"{rows:>9,} {imports:>10.1f} {audit:>8.1f} {imports + audit:>8.1f} {memory:>9.2f}",
                flush=True,
            )
            times.append((audit, imports + audit))
    (small_audit, small_total), (audit, total) = times
    print(f"10x the rows: {total / small_total:.1f}x the time, {audit / small_audit:.1f}x without imports.")


if __name__ == "__main__":
    main()
