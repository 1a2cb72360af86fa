"""Each recipe runs as it is shipped, with a small model, and local rows in the shape of the real ones."""

import json

import datasets
import pytest

from simreg.cli.main import main
from simreg.runs.recipes.load import load_recipe
from simreg.runs.recipes.yaml_text import shipped_recipes
from tests.trainer.small import fact_checks, read_json

NLI = ["entailment", "neutral", "contradiction"]
PAIRS = [(row["evidence"], row["claim"]) for row in fact_checks(48, 0)]
HUB = {
    ("nyu-mll/glue", "mnli", None): (["train", "validation_matched"], "premise", "hypothesis", NLI),
    ("nyu-mll/glue", "qqp", None): (
        ["train", "validation"],
        "question1",
        "question2",
        ["not_duplicate", "duplicate"],
    ),
    ("jhu-cogsci/hans", None, "refs/convert/parquet"): (
        ["train", "validation"],
        "premise",
        "hypothesis",
        ["entailment", "non-entailment"],
    ),
    ("pietrolesci/nli_fever", None, None): (["train", "dev"], "hypothesis", "premise", NLI),
}


def rows(first, second, labels):
    return [{first: a, second: b, "label": labels[n % len(labels)]} for n, (a, b) in enumerate(PAIRS)]


def local_hub(name, config, revision):
    splits, first, second, names = HUB[name, config, revision]
    text = datasets.Value("string")
    features = datasets.Features({first: text, second: text, "label": datasets.ClassLabel(names=names)})
    table = datasets.Dataset.from_list(rows(first, second, range(len(names))), features)
    return datasets.DatasetDict(dict.fromkeys(splits, table))


@pytest.mark.parametrize("name", sorted(shipped_recipes().keys() - {"demo"}))
def test_a_shipped_recipe_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets, "load_dataset", local_hub)
    (tmp_path / "data").mkdir()
    for file, records in {
        "mnli-hard.jsonl": rows("premise", "hypothesis", NLI),
        "fever-symmetric.jsonl": rows("evidence_sentence", "claim", ["SUPPORTS", "REFUTES"]),
    }.items():
        (tmp_path / "data" / file).write_text("\n".join(map(json.dumps, records)))
    paws = [f"{n}\t{a}\t{b}\t{n % 2}\n" for n, (a, b) in enumerate(PAIRS)]
    (tmp_path / "data/paws-qqp.tsv").write_text("".join(["id\tsentence1\tsentence2\tlabel\n", *paws]))

    recipe, small = load_recipe(name), "{layers: 2, width: 8, heads: 1}"
    assert (recipe.train.epochs, recipe.train.batch_size, recipe.train.lr) == (10, 64, 2e-5)
    overrides = [f"model={small}", "train.max_steps=2", "bias.train.max_steps=2", "bias.threshold=0"]
    overrides += [f"bias.model={small}"] * (recipe.bias.kind == "weak-model")
    assert main(["train", name, *overrides]) == 0
    scores = read_json(f"runs/{name}/metrics.json")["main"]
    assert [scores[each]["count"] for each in recipe.data.eval] == [48] * len(recipe.data.eval)


def test_recipes_lists_them_and_prints_one_to_edit(tmp_path, capsys):
    assert main(["recipes"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(shipped_recipes())
    assert main(["recipes", "fever"]) == 0
    (tmp_path / "fever.yaml").write_text(capsys.readouterr().out)
    assert load_recipe(tmp_path / "fever.yaml") == load_recipe("fever")
