import json
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from simreg.bias.probabilities import read_probabilities
from simreg.cli.main import main
from simreg.data.examples import Examples
from simreg.data.overlap import overlap_features
from simreg.errors import InputError
from simreg.runs.recipes.inputs import open_task, read_data
from simreg.runs.recipes.load import load_recipe
from simreg.training.stages.split import Split
from tests.trainer.small import fact_checks, read_json, refusal, write_csv


def test_planted_tokens_have_their_prevalence_and_strength():
    recipe = load_recipe("demo", ["bias.prevalence=0.7", "bias.strength=0.8"])
    data = recipe.bias.prepare(read_data(recipe))

    def truthful(examples):
        rows = [row for row in examples.table.to_list() if row["first"].startswith("<")]
        return [data.train.label_names[int(row["first"][1])] == row["label"] for row in rows]

    assert len(truthful(data.train)) / len(data.train) == pytest.approx(0.7, abs=0.02)
    assert np.mean(truthful(data.train)) == pytest.approx(0.8, abs=0.02)
    assert truthful(data.evals["dev/biased"]) == [True] * 1500
    assert truthful(data.evals["dev/anti-biased"]) == [False] * 1500
    assert truthful(data.evals["dev"]) == truthful(data.clean_train) == []


def test_overlap_features():
    def one_hot(words):
        return np.eye(5)[[["the", "dog", "bit", "man", "cat"].index(word) for word in words]]

    premise = "The dog bit the man."
    assert overlap_features(premise, "dog bit", one_hot) == pytest.approx([1, 1, 1, 3 / 7, 1, 1])
    assert overlap_features(premise, "the man bit", one_hot) == pytest.approx([1, 0, 1, 2 / 8, 1, 1])
    assert overlap_features(premise, "the cat", one_hot) == pytest.approx([0, 0, 0.5, 3 / 7, 0.5, 0])


def test_biased_rows_are_right_and_confident():
    probabilities = np.array([[0.9, 0.1], [0.9, 0.1], [0.8, 0.2], [0.15, 0.85]])
    assert Split.at(probabilities, np.array([0, 1, 0, 1]), 0.8).biased.tolist() == [True, False, False, True]


@pytest.mark.parametrize("classes", [2, 3])
def test_the_automatic_threshold_leaves_the_bias_model_at_chance(classes):
    random = np.random.default_rng(0)
    probabilities = random.dirichlet(np.full(classes, 0.5), 3000)
    gold = np.array([random.choice(classes, p=row) for row in probabilities])
    split = Split.at(probabilities, gold, "auto")
    assert split.correct[~split.biased].mean() == pytest.approx(1 / classes, abs=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_the_automatic_threshold_splits_tied_confidences(seed):
    random = np.random.default_rng(seed)
    classes, levels = random.integers(2, 5), random.choice([0.6, 0.75, 0.9, 1.0], random.integers(1, 4))
    gold = random.integers(classes, size=2000)
    said = np.where(random.random(2000) < random.uniform(0.2, 0.9), gold, random.integers(classes, size=2000))
    confidence = random.choice(levels, 2000)[:, None]
    probabilities = np.where(np.eye(classes)[said], confidence, (1 - confidence) / (classes - 1))
    biased = Split.at(probabilities, gold, "auto").biased
    assert (said == gold)[biased].all()
    assert (said == gold)[~biased].mean() == pytest.approx(1 / classes, abs=0.0201)
    assert confidence[biased].min() >= confidence[~biased & (said == gold)].max()
    assert (Split.at(probabilities, gold, "auto").biased == biased).all()


def test_a_word_rule_trains_a_guide_at_the_default_threshold(small):
    rules = [0.9 if " not " in row["claim"] else 0.1 for row in fact_checks(96, 0)]
    write_csv("own.csv", [{"REFUTES": p, "SUPPORTS": 1 - p} for p in rules])
    assert main(["train", "small.yaml", "bias={kind: probabilities, path: own.csv}", "baseline=false"]) == 0
    wrong = sum(
        (p > 0.5) != (row["label"] == "REFUTES") for p, row in zip(rules, fact_checks(96, 0), strict=True)
    )
    assert read_json("run/split.json")["biased"] == 96 - 2 * wrong


@pytest.mark.drawn
def test_a_cut_that_starves_the_guide_of_a_class_warns(small, capsys):
    write_csv("own.csv", [{"REFUTES": 0.9, "SUPPORTS": 0.1}] * 96)
    bias = "bias={kind: probabilities, path: own.csv, threshold: 0.8}"
    assert main(["train", "small.yaml", bias, "baseline=false"]) == 0
    assert "almost no 'REFUTES' rows" in capsys.readouterr().err
    assert read_json("run/split.json")["biased_share"] == {"REFUTES": 1, "SUPPORTS": 0}
    assert (small / "run/confidence.png").read_bytes().startswith(b"\x89PNG")

    assert main(["train", "small.yaml", bias, "baseline=false", "method=poe", "output=no-guide"]) == 0
    assert "almost no" not in capsys.readouterr().err


def test_a_bias_model_that_is_the_baseline_warns(small, capsys):
    weak = "bias={kind: weak-model, model: {layers: 2, width: 16, heads: 2}}"
    assert main(["train", "small.yaml", weak, "method=none"]) == 0
    assert "is the baseline itself" in capsys.readouterr().err


def test_folds_keep_equal_claims_together(small):
    recipe = load_recipe("small.yaml", ["bias.folds=3"])
    task = open_task(recipe, read_data(recipe), allow_code=False)
    claims, folds = [row["claim"] for row in fact_checks(96, 0)], recipe.bias.assign_folds(task, 0)
    assert len(set(claims)) < 96
    assert len(set(zip(claims, folds, strict=True))) == len(set(claims))
    assert set(folds) == {0, 1, 2}


def test_with_folds_a_bias_model_cannot_recite_its_training_set(small):
    labels = np.random.default_rng(0).choice(["REFUTES", "SUPPORTS"], 60)
    write_csv("train.csv", [{"evidence": "e", "claim": f"word{n}", "label": y} for n, y in enumerate(labels)])
    common = ["train", "small.yaml", "baseline=false", "method=none", "bias.threshold=0"]
    common += ["bias.train={max_steps: 40, lr: 0.01, batch_size: 60}"]
    assert main([*common, "output=seen"]) == main([*common, "bias.folds=2", "output=unseen"]) == 0
    assert read_json("seen/split.json")["biased"] > 55
    assert read_json("unseen/split.json")["biased"] < 42


def test_a_saved_bias_model_is_matched_by_label_name(small, finished):
    shutil.copytree(finished / "bias", "flipped")
    config, weights = read_json("flipped/config.json"), load_file("flipped/model.safetensors")
    config |= {"id2label": {0: "supports", 1: "refutes"}, "label2id": {"supports": 0, "refutes": 1}}
    (small / "flipped/config.json").write_text(json.dumps(config))
    flipped = {
        name: value.flip(0) if "classifier" in name else value.clone() for name, value in weights.items()
    }
    save_file(flipped, "flipped/model.safetensors", {"format": "pt"})
    bias = "bias={kind: saved-model, model: ./flipped, threshold: 0.5}"
    assert main(["train", "small.yaml", bias, "method=none", "baseline=false"]) == 0
    assert read_json("run/split.json") == read_json(finished / "split.json")


def test_files_of_probabilities_stand_in_for_their_model(small, finished, capsys):
    for name in ("train", "dev"):
        assert main(["predict", str(finished / "bias"), f"{name}.csv", "-o", f"{name}-p.csv"]) == 0
    bias = "bias={kind: probabilities, path: train-p.csv, eval: {dev: dev-p.csv}, threshold: 0.5}"
    command = ["train", "small.yaml", bias, "method=none", "baseline=false"]
    assert main(command) == 0
    assert read_json("run/split.json")["biased"] == read_json(finished / "split.json")["biased"]
    found, expected = (read_json(run / "metrics.json")["main"]["dev"] for run in (small / "run", finished))
    assert found["aligned"]["count"] == expected["aligned"]["count"]

    write_csv("train-p.csv", [{"REFUTES": 0.9, "SUPPORTS": 0.1}] * 96)
    assert "the content of bias" in refusal(capsys, *command)


TWO_ROWS = Examples.from_columns("two", ["x", "y"], None, ["no", "yes"])


@pytest.mark.parametrize(
    "text",
    [
        "no,yes\n0.25,0.75\n1,0\n",
        "\ufeffP(Yes); p(NO)\r\n0,75;0,25\r\n\r\n0;1\r\n",
        "row,p(no),p(yes),note\n2,1,0,a\n1,0.25,0.75,b\n",
    ],
)
def test_probabilities_are_placed_by_label_and_row(tmp_path, text):
    (tmp_path / "p.csv").write_bytes(text.encode())
    assert read_probabilities(str(tmp_path / "p.csv"), TWO_ROWS, ["no", "yes"]).tolist() == [
        [0.25, 0.75],
        [1, 0],
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("no,maybe\n1,0\n1,0\n", "one column named 'yes'"),
        ("no,yes\n1,0\n", "has 1 different rows"),
        ("no,yes\n1,0\n2.5,-1.5\n", "line 3: .* softmax"),
        ("no,yes\n1,0\nnan,1\n", "line 3: .* not probabilities"),
        ("no,yes\n1,0\nhigh,0\n", "line 3: 'high' is not a number"),
        ("row,no,yes\n0,1,0\n1,1,0\n", "not the 2 rows"),
    ],
)
def test_wrong_probabilities_are_refused(tmp_path, text, expected):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(InputError, match=expected):
        read_probabilities(str(tmp_path / "p.csv"), TWO_ROWS, ["no", "yes"])
