"""A small run in which every name and text is one that a page or a plot could mistake for its own syntax."""

import html
import json
import re
import shutil
from pathlib import Path

import yaml

from simreg.cli.main import main
from simreg.verdict.sentences import to_json
from tests.trainer.small import RECIPE, fact_checks, read_json, write_csv
from tests.verdict.findings import verdict_of

SCRIPT = "<script>document.title='ran'</script>"
LABELS = {"REFUTES": '<img src=x onerror="alert(1)">', "SUPPORTS": "{{ 7*7 }} & co"}
CHALLENGE = r"$\nosuch{$ <b>hard"
GROUP = "<hr>" + "unbroken" * 12


def hostile_rows(count, seed, flipped=False):
    names = dict(zip(LABELS, reversed(LABELS.values()), strict=True)) if flipped else LABELS
    distinct = {(row["evidence"], row["claim"]): row for row in fact_checks(2 * count, seed)}
    return [
        {
            "evidence": f"{row['evidence']} {SCRIPT} \x07{'x' * (90 + seed)}",
            "claim": row["claim"],
            "label": names[row["label"]],
            "kind": GROUP if index % 3 else "plain",
        }
        for index, row in enumerate([*distinct.values()][:count])
    ]


def train_hostile_run(folder):
    write_csv(folder / "train.csv", hostile_rows(160, 0))
    write_csv(folder / "dev.csv", hostile_rows(60, 1))
    write_csv(folder / "hard.csv", hostile_rows(50, 2, flipped=True))
    recipe = yaml.safe_load(RECIPE)
    recipe["data"]["eval"] = {
        "dev": {"path": "dev.csv", "columns": {"groups": "kind"}},
        CHALLENGE: "hard.csv",
    }
    recipe["train"] |= {"max_steps": 40, "lr": 1e-2}
    recipe["method"] |= {"weight": 100, "apply_to": "all"}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    assert main(["train", "recipe.yaml"]) == 0


def variant(target, accuracies=None, seed=0, found=None, **method):
    """A copy of `run` that claims another seed, method, accuracies or verdict."""
    shutil.copytree("run", target)
    record, metrics = read_json("run/run.json"), read_json("run/metrics.json")
    record["recipe"]["method"] |= method
    record["recipe"]["train"]["seed"] = seed
    for (stage, name), accuracy in (accuracies or {}).items():
        metrics[stage][name]["accuracy"] = accuracy
    if found:
        Path(target, "verdict.json").write_text(json.dumps(to_json(verdict_of(found))))
    Path(target, "run.json").write_text(json.dumps(record))
    Path(target, "metrics.json").write_text(json.dumps(metrics))


def words_of(page):
    """The page's text, on one line."""
    body = Path(page).read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())
