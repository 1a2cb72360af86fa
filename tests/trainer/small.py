"""A data set and a recipe that train in about a second."""

import csv
import json
import random
from pathlib import Path

RECIPE = """\
model: {layers: 2, width: 16, heads: 2}
data: {train: train.csv, eval: {dev: dev.csv}}
bias: {kind: partial-input, threshold: 0.5}
method: {name: simreg, weight: 10}
train: {max_steps: 4, batch_size: 16, lr: 1e-3, dropout: 0}
output: run
"""
_THINGS = ["red", "blue", "green", "grey", "tall", "small", "old", "new"]


def fact_checks(count, seed):
    """A claim with "not" is refuted nine times in ten."""
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        said, other = draw.sample(_THINGS, 2)
        refuted = draw.random() < 0.5
        negated = refuted == (draw.random() < 0.9)
        claim = f"door {draw.randrange(9)} is {'not ' * negated}{said if negated == refuted else other}"
        evidence = f"{'they say ' * draw.randrange(3)}the door is {said}"
        rows.append({"evidence": evidence, "claim": claim, "label": "REFUTES" if refuted else "SUPPORTS"})
    return rows


def unseen_fact_checks(count):
    """None has the words of a row of the small recipe's training set."""
    seen = {(row["evidence"], row["claim"]) for row in fact_checks(96, 0)}
    return [row for row in fact_checks(2 * count, 1) if (row["evidence"], row["claim"]) not in seen][:count]


def stories(count, seed):
    """Pairs in which full word overlap always means entailment."""
    draw, rows = random.Random(seed), []
    people = [f"{first}a{second}er" for first in "bcdfghjklmnprstvw" for second in "bdfgklmnprstvz"]
    for number in range(count):
        (first, second, third), verb = draw.sample(people, 3), draw.choice(["saw", "met", "paid"])
        premise = f"the {first} {verb} the {second} today"
        hypothesis = premise if number % 2 else f"a {third} slept"
        rows.append(
            {"premise": premise, "hypothesis": hypothesis, "label": "entailment" if number % 2 else "neutral"}
        )
    return rows


def write_csv(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def write_small_recipe(folder):
    write_csv(folder / "train.csv", fact_checks(96, 0))
    write_csv(folder / "dev.csv", unseen_fact_checks(40))
    (folder / "small.yaml").write_text(RECIPE)


def read_json(path):
    return json.loads(Path(path).read_text())


def log_of(model_folder):
    return [json.loads(line) for line in (Path(model_folder) / "simreg/log.jsonl").read_text().splitlines()]


def refusal(capsys, *arguments):
    """The one line with which a command refuses."""
    from simreg.cli.main import main

    assert main(list(arguments)) == 2
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ")
    return last
