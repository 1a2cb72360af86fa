import os
import subprocess
import sys

import pytest

from simreg.data.source import Holdout
from simreg.errors import InputError
from simreg.runs.recipes.inputs import read_data
from simreg.runs.recipes.load import load_recipe
from simreg.runs.recipes.yaml_text import parse_yaml


@pytest.mark.parametrize(
    "text",
    [
        "010",
        "1.10",
        "1e3",
        "1_000",
        "0x1F",
        "12:30",
        "7",
        "no",
        "2024-01-02",
        "a #1",
        "#1",
        "a: b",
        "*x",
        "[old] run",
    ],
)
def test_a_text_arrives_as_typed(text):
    assert load_recipe("demo", [f"output={text}"]).output == text


def test_numbers_lists_and_null_keep_their_meaning():
    overrides = [
        "train.seed=010",
        "train.lr=0.10",
        "method.weight=1.50",
        "method.layers=[1, -1]",
        "max_loss=null",
    ]
    recipe = load_recipe("demo", [*overrides, "output='null'"])
    assert (recipe.train.seed, recipe.train.lr, recipe.method.weight) == (10, 0.1, 1.5)
    assert (list(recipe.method.layers), recipe.max_loss, recipe.output) == ([1, -1], None, "null")


def test_words_in_a_list_stay_words():
    assert parse_yaml("[no, Yes, off, 007, 3.10]", "words") == ["no", "Yes", "off", "007", "3.10"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("method.layers=[1,", "not closed"),
        ("method.layers=[a, #b]", "Put quotes"),
        ("data.eval.dev={holdout: 10}", r"data\.eval\.dev\.holdout: input should be less than 1"),
        ("data.eval.dev.holdout=0.1", r"data\.eval\.dev\.path: a holdout is read as data\.train is"),
    ],
)
def test_a_bad_value_is_explained(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("demo", [override])


def test_a_recipe_s_holdout_leaves_the_training_set():
    recipe = load_recipe("demo", ["data.train=demo:dev", "data.eval={holdout: 0.2}"])
    assert recipe.data.eval == {"dev": Holdout(holdout=0.2)}
    data = read_data(recipe)
    rows = [set(each.column("row").to_pylist()) for each in (data.train, data.evals["dev"])]
    assert len(rows[0]) + len(rows[1]) == len(rows[0] | rows[1]) == 1500 and 290 < len(rows[1]) <= 300


@pytest.mark.parametrize("command", ["recipes", "--help"])
def test_a_closed_pipe_ends_quietly(command):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([sys.executable, "-m", "simreg", command], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.stderr == b"" and done.returncode == 141
