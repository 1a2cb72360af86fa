import re
import shlex
import subprocess
import sys

import pytest

from simreg.cli.main import main
from simreg.data.source import DataSource, Holdout
from simreg.diagnosis.audit import SMALL_MODEL
from simreg.diagnosis.audit.findings import Findings
from simreg.diagnosis.audit.results import PRETRAINED, RANDOM, Folds, ModelScores, Score
from simreg.diagnosis.audit.verdict import verdict
from simreg.errors import InputError
from simreg.runs.recipes.load import load_recipe
from tests.audit.planted import as_examples, as_file, planted
from tests.data.helpers import SHARED, needs_shared


@pytest.mark.parametrize(
    ("shortcut", "found"),
    [("claim", ["second"]), ("evidence", ["first"]), ("overlap", ["overlap"]), (None, [])],
)
def test_the_planted_shortcut_is_found_and_no_other(tmp_path, run, shortcut, found):
    report, said = run("audit", as_file(tmp_path / "d.jsonl", planted(shortcut)), "--json")
    assert report["shortcuts"] == found
    assert report["count"] == sum(report["labels"].values()) == 600
    assert report["verdict"].startswith("Strong shortcut" if found else "No shortcut found")
    assert said.count("600 rows kept") == 1


def test_the_verdict_says_where_the_shortcut_reappears(tmp_path, run):
    train, dev, fair = (
        as_file(tmp_path / f"{name}.csv", planted(shortcut, seed=seed))
        for seed, (name, shortcut) in enumerate({"train": "claim", "dev": "claim", "fair": None}.items())
    )
    report, _ = run("audit", train, "--eval", dev, fair, "--json")
    top = report["phrases"]["REFUTES"][0]
    assert top["phrase"] == "did not"
    assert top["eval"]["dev"]["p"] > 0.8 and top["eval"]["fair"] == {"count": 0, "p": None}
    assert "It also works on dev" in report["verdict"] and "It does not work on fair" in report["verdict"]


@pytest.mark.parametrize(
    ("shortcut", "bias"),
    [
        ("claim", {"kind": "partial-input", "field": "claim"}),
        ("evidence", {"kind": "partial-input", "field": "evidence"}),
        ("overlap", {"kind": "lexical-overlap"}),
    ],
)
def test_the_recipe_names_the_bias_and_reads_the_same_data(tmp_path, run, shortcut, bias):
    columns, recipe_path = planted(shortcut), tmp_path / "my recipe.yaml"
    numbered = {**columns, "label": [int(name == "SUPPORTS") for name in columns["label"]]}
    path = as_file(tmp_path / "a: b #1.csv", numbered)
    out, _ = run("audit", path, "--labels", "no,yes", "--recipe", recipe_path)
    assert shlex.split(out.rpartition("run: ")[2]) == ["simreg", "train", str(recipe_path)]
    recipe = load_recipe(recipe_path)
    assert (recipe.method.name, recipe.max_loss) == ("auto", 1.5)
    assert {key: getattr(recipe.bias, key) for key in bias} == bias
    assert recipe.data.train == DataSource(path=path, labels=["no", "yes"])
    assert recipe.data.eval == {"dev": Holdout(holdout=0.1)}
    with pytest.raises(InputError, match="exists"):
        run("audit", path, "--recipe", recipe_path)


def test_evaluation_files_of_one_name_stay_apart_in_the_recipe(tmp_path, run):
    paths = [as_file(tmp_path / folder / "dev.csv", planted("claim")) for folder in "ab"]
    run("audit", paths[0], "--eval", *paths, "--recipe", tmp_path / "r.yaml")
    evals = load_recipe(tmp_path / "r.yaml").data.eval
    assert {name: source.path for name, source in evals.items()} == {"dev": paths[0], "b-dev": paths[1]}


@pytest.mark.parametrize(
    ("flags", "lr"), [([], 2e-5), (["--model", SMALL_MODEL], 2e-4), (["--lr", "1e-3"], 1e-3)]
)
def test_the_recipe_s_learning_rate_suits_its_model(tmp_path, run, flags, lr):
    run("audit", as_file(tmp_path / "d.csv", planted("claim")), "--recipe", tmp_path / "r.yaml", *flags)
    assert load_recipe(tmp_path / "r.yaml").train.lr == lr


def test_a_narrow_terminal_cuts_no_name_or_figure(tmp_path, run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    path = as_file(tmp_path / "a_set_with_a_long_name.csv", planted("claim"))
    out, _ = run("audit", path, "--eval", path, "--phrases-only")
    assert "a_set_with_a_long_name" in out
    assert re.search(r"did not +[\d.]+ +(\d+) +(0\.\d\d) +\2 \(\1\)", out)


def test_folds_keep_equal_texts_together_even_in_a_sample():
    texts = [form.format(number) for number in range(200) for form in ("Claim {}.", "claim  {} .")]
    folds = Folds.by_text(texts, most_rows=100, seed=0)
    assert len(folds.rows) == 100 and len(set(folds.rows // 2)) == 50
    tested = []
    for train, test in folds.splits():
        assert not set(folds.rows[train] // 2) & set(folds.rows[test] // 2)
        tested += list(test)
    assert sorted(tested) == list(range(100))
    assert set(folds.rows) != set(Folds.by_text(texts, most_rows=100, seed=1).rows)


def test_repeated_claims_do_not_pass_for_a_shortcut(tmp_path, run):
    repeated = {name: column * 4 for name, column in planted(None, rows=150).items()}
    report, _ = run("audit", as_file(tmp_path / "d.jsonl", repeated), "--json")
    assert report["models"]["second"]["accuracy"] < 0.6
    assert "in 75% of rows, claim repeats an earlier text, and 100% of those" in report["verdict"]


@needs_shared
def test_the_claim_alone_is_at_chance_on_fever_symmetric(run):
    report, _ = run("audit", SHARED / "fever/symmetric_v0.2_dev.jsonl", "--json")
    # Exactly: a claim's two rows share a fold, so they get one answer, which is right once.
    assert report["models"]["second"]["accuracy"] == 0.5
    assert "Caution" not in report["verdict"]


@pytest.mark.parametrize("claims", [["a", "b"], ["a", "a"], ["?", "!"]])
def test_two_rows_give_a_cautious_verdict(tmp_path, run, claims):
    path = as_file(tmp_path / "d.csv", {"evidence": ["e", "f"], "claim": claims, "label": ["x", "y"]})
    assert "With only 2 rows" in run("audit", path, "--eval", path)[0]


def test_markup_in_labels_is_shown_as_it_is(tmp_path, run):
    path = as_file(tmp_path / "d.csv", {"text": ["a b", "c d"], "label": ["[/bold]:smile:", "\x1b[2J"]})
    out, _ = run("audit", path, "--phrases-only")
    assert "[/bold]:smile:" in out and "\x1b" not in out


def test_an_evaluation_set_with_the_same_columns_needs_no_mapping(tmp_path, capsys):
    own, usual = tmp_path / "own.csv", tmp_path / "usual.csv"
    own.write_text("Review,Verdict\nvery good,yes\nvery bad,no\n")
    usual.write_text("text,label\nvery good,yes\n")
    flags = ["--first-column", "Review", "--label-column", "Verdict", "--phrases-only"]
    assert main(["audit", str(own), *flags, "--eval", str(own), str(usual)]) == 0
    described = capsys.readouterr().err
    assert (described.count("text = Review"), described.count("text = text")) == (2, 1)


def test_an_evaluation_set_is_described_by_a_mapping(tmp_path, run):
    columns = planted("claim")
    train = as_file(tmp_path / "train.csv", columns)
    dev = as_file(
        tmp_path / "dev.csv", {**columns, "label": [int(name == "REFUTES") for name in columns["label"]]}
    )
    with pytest.raises(InputError, match=r"integer labels.*--eval '\{path"):
        run("audit", train, "--eval", dev)
    report, _ = run("audit", train, "--eval", f"{{path: {dev}, labels: [supports, refutes]}}", "--json")
    top = report["phrases"]["REFUTES"][0]
    assert top["eval"]["dev"] == {"count": top["count"], "p": top["p"]}


@pytest.mark.parametrize(
    ("pretrained", "random", "phrase"),
    [
        (0.7, 0.7, "not world knowledge"),
        (0.8, 0.7, "adds to that"),
        (0.7, 0.5, "Only pre"),
        (0.5, 0.5, "Neither"),
    ],
)
def test_the_verdict_tells_world_knowledge_from_wording(pretrained, random, phrase):
    accuracies = {"first": 0.5, "second": 0.5, "overlap": 0.5, PRETRAINED: pretrained, RANDOM: random}
    models = {name: ModelScores(Score(accuracy, 0.5, 2000), {}) for name, accuracy in accuracies.items()}
    findings = Findings(as_examples(planted(None, rows=4)), {}, "second", [2], {"REFUTES": []}, models)
    assert phrase in verdict(findings)[-1]


def test_the_audit_never_loads_torch(tmp_path):
    script = "import sys; from simreg.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    path = as_file(tmp_path / "d.jsonl", planted("claim"))
    command = [sys.executable, "-c", script, "audit", path, "--eval", "demo:dev"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "Verdict" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ("it was the best of the films that they made", "distilbert"),
        ("das war der beste Film, den sie je gemacht haben", "xlm-roberta"),
        ("这是他们拍过的最好的电影 the end", "xlm-roberta"),
    ],
)
def test_the_recipe_s_model_reads_the_data_s_language(tmp_path, run, text, model):
    columns = {"text": [f"{text} {number}" for number in range(40)], "label": ["a", "b"] * 20}
    out, _ = run("audit", as_file(tmp_path / "d.csv", columns), "--recipe", tmp_path / "r.yaml")
    assert model in load_recipe(tmp_path / "r.yaml").model
    assert (SMALL_MODEL in out) == (model == "distilbert")


def test_a_model_is_sent_to_scan(tmp_path, run):
    (tmp_path / "config.json").write_text("{}")
    for arguments in ([tmp_path], [tmp_path, "d.csv"], ["d.csv", tmp_path]):
        with pytest.raises(InputError, match=f"simreg scan {tmp_path} "):
            run("audit", *arguments)
