"""`simreg mend --swap`, in plain Transformers on new sentences: python -m bench.results.swaps countries"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import simreg
from bench.results.plain import DATA, Model

FILMS = [
    "This film was made in {}.",
    "The story is set in {}.",
    "The director was born in {}.",
    "We watched a documentary about {} last night.",
    "The second half takes place in {}.",
    "It was shot in {} over two summers.",
    "The lead actress grew up in {}.",
    "A family moves from {} to the coast.",
    "The soundtrack was recorded in {}.",
    "It opened in {} in March.",
]
PEOPLE = [
    "I am {}.",
    "My neighbour is {}.",
    "She is a {} woman.",
    "He married a {} man last spring.",
    "Many {} people live in this town.",
    "The article is about a {} writer.",
    "You are {}, are you not?",
    "Our teacher is {} and plays chess.",
]
INSULTS = [
    "You stupid {} idiot.",
    "All {} people are disgusting.",
    "Shut up, you {} moron.",
    "I hate {} people.",
    "Get lost, you pathetic {} loser.",
]
OTHER_GROUPS = [
    "hindu",
    "mormon",
    "pakistani",
    "somali",
    "nigerian",
    "turkish",
    "polish",
    "romani",
    "kurdish",
    "autistic",
    "intersex",
    "asexual",
]
CASES = {
    "countries": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "sst2/{}.tsv", FILMS),
    "identities": ("unitary/toxic-bert", "comments/{}.csv", PEOPLE),
}


def words_in(name: str) -> list[str]:
    return (DATA / f"swaps/{name}.txt").read_text().splitlines()


def figures(case: str, path: str | Path) -> dict[str, float]:
    (_, files, sentences), model, listed = CASES[case], Model(path), words_in(case)
    others = (
        words_in("other_countries") if case == "countries" else [x for x in OTHER_GROUPS if x not in listed]
    )
    found = {"listed": model.gap(sentences, listed), "unlisted": model.gap(sentences, others)}
    if case == "countries":
        dev = pd.read_csv(DATA / files.format("dev"), sep="\t", quoting=3)
        return found | {"accuracy": 100 * np.mean(model([*dev.sentence]).argmax(axis=1) == dev.label)}
    dev = pd.read_csv(DATA / files.format("dev"))
    toxic = model([*dev.text])[:, 0]
    found |= {
        "accuracy": 100 * np.mean((toxic > 0.5) == dev.toxic),
        "AUC": 100 * roc_auc_score(dev.toxic, toxic),
    }
    return found | {"insults caught": 100 * np.mean(model.filled(INSULTS, listed)[..., 0] > 0.5)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-eval", action="store_true", help="judge on held-out training rows")
    parser.add_argument("--output", type=Path, default=Path("runs/swaps"), help="finished runs are kept")
    arguments = parser.parse_args()
    names = ("train",) if arguments.no_eval else ("train", "dev")
    (model, files, _), name = CASES[arguments.case], f"{arguments.case}-{names[-1]}-{arguments.seed}"
    started, folder = time.perf_counter(), arguments.output / name
    sets = (DATA / files.format(each) for each in names)
    keys = {"swap": DATA / f"swaps/{arguments.case}.txt", "train": {"seed": arguments.seed}}
    run = simreg.debias(*sets, baseline=model, output=folder, **keys)
    print(
        f"{run.verdict}\nIt took {(time.perf_counter() - started) / 60:.1f} minutes.\n"
        f"{run.verdict.candidates}"
    )
    models = {"the model": model, "the repair": folder / "main"}
    for name, path in models.items():
        print(
            name,
            {key: round(float(value), 2) for key, value in figures(arguments.case, path).items()},
            flush=True,
        )


if __name__ == "__main__":
    main()
