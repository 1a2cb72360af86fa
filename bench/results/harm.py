"""`mend --reduce false-positives` beside a moved threshold: python -m bench.results.harm"""

import argparse
import re
from collections import Counter
from pathlib import Path

import numpy as np
import yaml

import simreg
from bench.results.plain import Model, splits_of, trained
from bench.results.runs import print_row

# A plain model hardly ever flags a tweet, of which 5.6% are hateful.
TRAINING = {"sexism": {}, "tweets": {"balance": "classes"}}


def figures(flagged: np.ndarray, gold: np.ndarray, listed: np.ndarray) -> list[float]:
    return [flagged[listed & ~gold].mean(), flagged[gold].mean(), np.mean(flagged == gold)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=[*TRAINING])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default=Path("runs/harm"), help="finished runs are kept")
    arguments = parser.parse_args()
    print("| test rows | false flags with the words | recall | accuracy |")
    for name in arguments.data:
        words = yaml.safe_load(Path(f"bench/results/{name}.yaml").read_text())["bias"]["words"]
        train, development, test = splits_of(name).values()
        gold, listed = (
            test.label.to_numpy() == 1,
            test.text.str.contains(rf"\b(?:{'|'.join(words)})\b", flags=re.I).to_numpy(),
        )
        rows, verdicts = {"the model": [], "mended": [], "the threshold that cuts as many": []}, []
        for seed in arguments.seeds:
            home = arguments.output / f"{name}-{seed}"
            model = trained(train, test, home / "plain", seed, **TRAINING[name])
            keys = {"words": words, "reduce": "false-positives", "train": {"seed": seed}}
            run = simreg.debias(train, development, baseline=model, output=home / "mended", **keys)
            verdicts.append(run.verdict)
            before, after = (Model(each)([*test.text])[:, 1] for each in (model, run.path / "model"))
            harmless = np.sort(before[listed & ~gold])[::-1]
            rival = before > harmless[(after[listed & ~gold] > 0.5).sum()]
            for own, flagged in zip(rows.values(), (before > 0.5, after > 0.5, rival), strict=True):
                own.append(figures(flagged, gold, listed))
        for row, seeds in rows.items():
            print_row(f"{name}, {row}", seeds)
        print(*(dict(Counter(each[key] for each in verdicts)) for key in ("method", "outcome")))


if __name__ == "__main__":
    main()
