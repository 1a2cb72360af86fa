import pytest

from simreg.runs.recipes.load import load_recipe
from tests.trainer.small import RECIPE, fact_checks, refusal, write_csv


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("train.epoch=2", "Did you mean 'epochs'"),
        ("method.wieght=2", "Did you mean 'weight'"),
        ("outptu=x", "Did you mean 'output'"),
        ("method.name=pooe", "Did you mean 'poe'"),
        ("data.train.colums=1", "Did you mean 'columns'"),
        ("method.weight=-1", "method.weight"),
        ("method.weight=.nan", "method.weight"),
        ("method.tokens=max", "'all', 'cls' or 'mean'"),
        ("train.batch_size=0", "train.batch_size"),
        ("bias.threshold=80", "bias.threshold"),
        ("data.train=trian.csv", "Did you mean train.csv"),
        ("data.train.columns.label=verdict", "verdict"),
        ("bias.field=hypothesis", "no text column 'hypothesis'"),
        ("method.layers=[1,3]", "method.layers"),
        ("data.eval.dev=other.csv", "MAYBE"),
        ("model=./nowhere", "does not exist"),
        ("deepspeed=zero9", "zero9"),
        ("bias=null", "needs a bias model"),
        ("method.name=mine:Method", "--allow-code"),
        ("method.combine=simreg", "not with itself"),
        ("epochs", "key=value"),
    ],
)
def test_a_wrong_recipe_is_refused_before_any_training(small, capsys, override, expected):
    write_csv(small / "other.csv", [*fact_checks(5, 2), {"evidence": "a", "claim": "b", "label": "MAYBE"}])
    assert expected in refusal(capsys, "train", "small.yaml", override)
    assert not (small / "run").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (RECIPE + "output: again\n", "line 7: 'output' is set twice"),
        (RECIPE + "extra: !!python/object/apply:os.getcwd []\n", "line 7"),
        ("- a\n- b\n", "must be a YAML mapping"),
        ("", "must be a YAML mapping"),
        ("model: x\n", "no `data`"),
    ],
)
def test_a_malformed_recipe_file_is_refused(small, capsys, text, expected):
    (small / "bad.yaml").write_text(text)
    assert expected in refusal(capsys, "train", "bad.yaml")


def test_a_training_set_of_one_label_is_refused(small, capsys):
    write_csv("train.csv", [row | {"label": "REFUTES"} for row in fact_checks(5, 0)])
    assert "has the label 'REFUTES'" in refusal(capsys, "train", "small.yaml")
    assert not (small / "run").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_is_the_same_recipe(small, encoding):
    (small / "windows.yaml").write_bytes(RECIPE.replace("\n", "\r\n").encode(encoding))
    assert load_recipe("windows.yaml") == load_recipe("small.yaml")


def test_the_name_alone_changes_the_method(capsys):
    recipe = load_recipe("demo", ["method.name=poe", "bias.kind=partial-input"])
    assert recipe.method.model_dump() == {"name": "poe"}
    assert "poe has no use for direction, target, weight" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["bias.threshold=0.999"], "Lower bias.threshold"),
        (["bias={kind: probabilities, path: sure.csv, threshold: 0.5}"], "Raise bias.threshold"),
    ],
)
def test_an_empty_part_says_what_to_change(small, capsys, overrides, expected):
    sure = [
        {"REFUTES": (p := int(row["label"] == "REFUTES")), "SUPPORTS": 1 - p} for row in fact_checks(96, 0)
    ]
    write_csv(small / "sure.csv", sure)
    assert expected in refusal(capsys, "train", "small.yaml", "baseline=false", *overrides)
