"""The audit as a function: single texts, named shortcuts, rare classes and scripts without spaces."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from datasets import Dataset
from sklearn.metrics import balanced_accuracy_score

from simreg.data.source import DataSource
from simreg.diagnosis.audit.api import find_shortcuts
from simreg.diagnosis.audit.recipe import short_names
from simreg.diagnosis.audit.results import Score
from simreg.errors import InputError
from simreg.runs.recipes.yaml_text import parse_yaml
from tests.audit.planted import as_file, planted


def comments(rows=600, link=0.7, rude_share=0.25, seed=0):
    """The word `fool` is the task. `no` and the site go with it in the share `link` of rude rows."""
    rng = np.random.default_rng(seed)
    rude = rng.random(rows) < rude_share
    negated = rng.random(rows) < np.where(rude, link, 0.8 - link)
    texts = [
        " ".join([*(f"w{word}" for word in rng.integers(200, size=5)), "fool" * is_rude, "No" * has_no])
        for is_rude, has_no in zip(rude.tolist(), negated.tolist(), strict=True)
    ]
    others = {
        "id": range(rows),
        "site": np.where(negated, "forum", "blog"),
        "day": rng.integers(7, size=rows),
    }
    return pd.DataFrame({"text": texts, "label": np.where(rude, "rude", "kind"), **others})


def test_single_texts_show_words_shifts_columns_and_shared_rows():
    train, alike = comments(), comments(rude_share=0.6, seed=1)
    flipped = pd.concat([comments(link=0.1, seed=2), train[:3].assign(text=train.text[:3].str.upper())])
    found = find_shortcuts(train, eval={"alike": alike, "flipped": flipped}).to_dict()

    assert [each["phrase"] for each in found["phrases"]["rude"][:3]] == ["fool", "fool no", "no"]
    assert found["shifts"]["alike"] == []
    shift = found["shifts"]["flipped"][0]
    assert (shift["phrase"], shift["label"], shift["reverses"]) == ("no", "rude", True)
    assert shift["p"] == np.mean(train.label[train.site == "forum"] == "rude")
    assert shift["eval_p"] == np.mean(flipped.label[flipped.site == "forum"] == "rude")
    assert "fool" not in [each["phrase"] for each in found["shifts"]["flipped"]]
    assert found["shared_rows"] == {"alike": 0, "flipped": 3}
    assert list(found["columns"]) == ["site"]
    by_site = balanced_accuracy_score(train.label == "rude", train.site == "forum")
    assert found["columns"]["site"]["balanced_accuracy"] == pytest.approx(by_site)
    assert "cannot know which words are the task" in found["verdict"]


@pytest.mark.parametrize(("rude_share", "metric"), [(0.5, None), (0.2, "balanced_accuracy")])
def test_the_recipe_for_single_texts_suits_the_classes(rude_share, metric):
    recipe = find_shortcuts(comments(200, rude_share=rude_share)).recipe
    assert (recipe["bias"]["kind"], recipe["data"]["eval"]) == ("weak-model", {"dev": {"holdout": 0.1}})
    assert (recipe.get("metric"), recipe["train"].get("balance")) == (metric, metric and "classes")


def test_named_words_make_groups_and_a_recipe(tmp_path, run):
    frame = comments().assign(split=["train"] * 400 + ["test"] * 100 + ["valid"] * 100)
    path, recipe_path = as_file(tmp_path / "all.csv", frame.to_dict("list")), tmp_path / "r.yaml"
    found, _ = run("audit", path, "--words", "no, yes", "--recipe", recipe_path, "--json")

    counts = pd.crosstab(frame.label[:400], frame.site[:400])
    assert [
        group["count"] for group in found["named"]["groups"].values()
    ] == counts.to_numpy().ravel().tolist()
    assert found["named"]["words"] == {"no": counts.forum.sum(), "yes": 0}
    assert "is linked to the label" in found["verdict"] and "match no training row: yes." in found["verdict"]
    recipe = yaml.safe_load(recipe_path.read_text())
    assert recipe["bias"] == parse_yaml(recipe_path.read_text(), "recipe")["bias"]
    assert recipe["bias"] == {"kind": "words", "words": ["no", "yes"]}
    assert (recipe["metric"], recipe["train"]["balance"]) == ("worst_group", "classes")
    assert recipe["data"]["train"] == {"path": path, "split": "train"}
    assert [*recipe["data"]["eval"].items()] == [(n, {"path": path, "split": n}) for n in ("valid", "test")]


def test_a_test_split_is_never_the_development_set():
    frame = comments(200).assign(split=["train"] * 150 + ["test"] * 30 + ["pool"] * 20)
    frame.loc[180:, "label"] = None
    assert find_shortcuts(frame).recipe["data"]["eval"] == {
        "dev": {"holdout": 0.1},
        "test": {"split": "test"},
    }


def test_a_word_file_or_a_column_names_the_shortcut(tmp_path):
    (tmp_path / "words.txt").write_text("no\n")
    frame = comments()
    by_file = find_shortcuts(frame, words=tmp_path / "words.txt", phrases_only=True)
    by_column = find_shortcuts(frame, eval=frame[["text", "label"]], column="site", phrases_only=True)
    assert by_file.recipe["bias"] == {"kind": "words", "words": str(tmp_path / "words.txt")}
    assert by_column.recipe["bias"] == {"kind": "column", "column": "site"}
    assert [*by_file.to_dict()["named"]["groups"].values()] == [
        *by_column.to_dict()["named"]["groups"].values()
    ]
    assert "no clear link" in str(find_shortcuts(frame, column="day", phrases_only=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"words": ["absent"]}, "match no row"),
        ({"words": ["fool"]}, "'kind, with words'"),
        ({"column": "cite"}, "no column 'cite'"),
        ({"column": "id"}, "a value per row"),
        ({"words": ["no"], "column": "site"}, "not both"),
        ({"top": 0}, "top must be"),
        ({"colums": {}}, "colums"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        find_shortcuts(comments(100), **options)


def test_every_form_of_the_data_prints_as_the_command_does(tmp_path, run):
    frame = comments(100)
    path = as_file(tmp_path / "d.csv", frame.to_dict("list"))
    printed = {str(find_shortcuts(data)) for data in (frame, Dataset.from_pandas(frame), Path(path))}
    assert len(printed) == 1 and run("audit", path)[0].startswith(printed.pop())


def test_users_text_stays_text_in_a_notebook():
    frame = comments(100).replace({"label": {"rude": "<img src=x>"}}).rename(columns={"site": "<b>site"})
    page = find_shortcuts(frame, eval={"<i>": frame}, words=["no", "<script>"])._repr_html_()
    for markup in ("<img", "<b>", "<i>", "<script"):
        assert markup not in page and markup.replace("<", "&lt;").replace(">", "&gt;") in page


def test_a_rare_class_hides_no_shortcut_and_makes_none():
    def audit(shortcut):
        frame = pd.DataFrame(planted(shortcut, rows=2400))
        frame = frame[(frame.label == "SUPPORTS") | (frame.index % 14 == 0)]
        return find_shortcuts(pd.concat([frame, frame[:2].assign(label="stray")]))

    found = audit("claim")
    model = found.to_dict()["models"]["second"]
    assert model["accuracy"] < model["majority"] + 0.005 and model["balanced_accuracy"] > 0.7
    assert (found.recipe["bias"]["field"], found.recipe["metric"]) == ("claim", "balanced_accuracy")
    assert audit(None).recipe is None


def test_chance_seldom_passes_for_a_shortcut_with_a_rare_class():
    rng, gold = np.random.default_rng(0), np.repeat([0, 1], [970, 30])
    margins = [Score.of(gold, 0.5, rng.integers(2, size=1000)).margin for _ in range(500)]
    assert np.std([each.value for each in margins]) == pytest.approx(margins[0].standard_error, rel=0.15)
    assert margins[0].luck == margins[0].standard_error
    assert sum(each.is_clear for each in margins) <= 3


def respelt(frame, spell):
    return frame.assign(**{name: frame[name].map(spell) for name in ("evidence", "claim")})


@pytest.mark.parametrize("first_letter", ["ก", "ក", "က", "一"])
def test_a_shortcut_is_found_in_a_script_without_spaces(first_letter):
    letters = {ord(char): ord(first_letter) + at for at, char in enumerate("0123456789wdinot")}
    frame = respelt(
        pd.DataFrame(planted("claim", rows=300)), lambda text: text.replace(" ", "").translate(letters)
    )
    found = find_shortcuts(frame).to_dict()
    assert found["shortcuts"][0] == "second" and "overlap is counted in characters" in found["verdict"]


def test_punctuation_is_a_shortcut_too():
    frame = respelt(pd.DataFrame(planted("claim", rows=300)), lambda text: text.replace(" did not", "!"))
    assert find_shortcuts(frame).to_dict()["shortcuts"] == ["second"]


def test_text_that_the_features_miss_gets_no_all_clear():
    frame = respelt(pd.DataFrame(planted("claim", rows=300)), lambda text: text.replace(" ", ""))
    verdict = find_shortcuts(frame).to_dict()["verdict"]
    assert verdict.startswith("Inconclusive") and "only 0% of the characters of claim" in verdict


def test_evaluation_sets_are_named_after_their_files():
    paths = ["a/dev.csv", "b/dev.csv", "a/dev.jsonl"]
    sources = [*(DataSource(path=path) for path in paths), DataSource(path="a/all.csv", split="dev")]
    assert short_names(sources) == ["dev", "b-dev", "dev.jsonl", "all-dev"]
