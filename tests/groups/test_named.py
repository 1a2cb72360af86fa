"""Named shortcuts, class balance and the metric, from the recipe to the report."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from simreg.cli.main import main
from simreg.data.scoring import METRIC_NAMES
from simreg.training.stages import runner
from simreg.training.stages.split import Split
from tests.groups.posts import posts
from tests.report.runs import words_of
from tests.trainer.small import read_json, refusal, write_csv

TRAIN = ["train", "posts.yaml"]


@pytest.fixture
def plans(monkeypatch):
    """The plan that each stage was trained by."""
    seen, fit = {}, runner.fit

    def watched(model, job, keep):
        seen[job.name] = job.batches.plan
        fit(model, job, keep)

    monkeypatch.setattr(runner, "fit", watched)
    return seen


def totals(plan, *columns):
    return pd.DataFrame(posts(200, 0)).assign(weight=plan.weights).groupby([*columns])["weight"].sum()


def test_the_baseline_is_balanced_too_and_the_guide_s_label_is_independent_of_the_words(folder, plans):
    assert main([*TRAIN, "method=simreg"]) == 0
    for stage in ("baseline", "guide", "main"):
        assert totals(plans[stage], "label").tolist() == pytest.approx([100, 100])
    joint = totals(plans["guide"], "label", "site").unstack().to_numpy()
    assert joint == pytest.approx(np.outer(joint.sum(1), joint.sum(0)) / joint.sum())
    assert plans["main"].regularization.rows.all()
    assert main([*TRAIN, "train.balance=groups", "output=groups"]) == 0
    assert totals(plans["baseline"], "label", "site").tolist() == pytest.approx([50] * 4)


def test_words_a_word_file_and_a_column_make_the_same_groups_as_pandas(folder, capsys):
    Path("words.txt").write_text("Tabby\n")
    forms = [
        "{kind: words, words: [tabby, no]}",
        "{kind: words, words: words.txt}",
        "{kind: column, column: site}",
    ]
    for number, bias in enumerate(forms):
        assert main([*TRAIN, f"bias={bias}", f"output={number}", "train.max_steps=12"]) == 0
        assert "Worst-group accuracy (%)" in (out := capsys.readouterr().out) and "(tiny)" in out
        assert main(["predict", f"{number}/model", "dev.csv", "-o", f"{number}.jsonl"]) == 0
        rows = pd.DataFrame(posts(100, 1)).assign(said=pd.read_json(f"{number}.jsonl", lines=True).prediction)
        scores = read_json(f"{number}/metrics.json")["main"]["dev"]
        worst = (rows.said == rows.label).groupby([rows.label, rows.site]).mean().min()
        assert scores["worst_group"]["accuracy"] == pytest.approx(worst)
        assert scores["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(rows.label, rows.said))
        assert scores["conflicting"]["count"] == ((rows.label == "rude") != (rows.site == "cats")).sum()
    assert "civil, site = cats: called rude" in words_of("2/report.html")
    Path("words.txt").write_text("nasty\n")
    assert "the content of bias" in refusal(
        capsys, *TRAIN, f"bias={forms[1]}", "output=1", "train.max_steps=12"
    )


@pytest.mark.parametrize("metric", ["worst_group", "balanced_accuracy", "macro_f1"])
def test_the_metric_drives_max_loss_and_the_verdict(folder, metric):
    harmful = ["method=forgettables", "method.train={lr: 0.3, balance: none}", "train.max_steps=20"]
    assert main([*TRAIN, *harmful, f"metric={metric}", "max_loss=2"]) == 0
    verdict = read_json("run/verdict.json")
    found = verdict["findings"]["dev"]
    assert (found["metric"], found["cost_metric"]) == (
        metric,
        metric.replace("worst_group", "balanced_accuracy"),
    )
    assert (verdict["cost"] <= 2 or not verdict["accepted"]) and verdict["share"] < 1
    assert METRIC_NAMES[metric] in words_of("run/report.html")


def test_compare_and_the_full_report_go_by_the_groups(folder, capsys):
    write_csv("train.csv", posts(400, 0))
    arguments = ["posts.yaml", "train.balance=none", "train.max_steps=10", "--seeds", "0"]
    assert main(["compare", *arguments, "--methods", "group-dro"]) == 0
    out, err = capsys.readouterr()
    assert "Worst-group accuracy (%)" in out and "balances the classes and the baseline does not" in err
    assert main(["report", "run"]) == 0
    assert "Having a listed word" in capsys.readouterr().out
    assert main(["probe", "run", "train.csv", "--words", "tabby", "--layers", "1", "--seeds", "0"]) == 0
    assert "having a listed word" in capsys.readouterr().out


def test_a_guide_learns_from_the_user_s_own_rows_but_for_those_that_are_scored(folder, plans, capsys):
    write_csv("clean.csv", posts(30, 2) + posts(10, 1))
    own = [*TRAIN, "bias=null", "metric=accuracy", "method={name: simreg, guide: {data: clean.csv}}"]
    assert main(own) == 0
    assert len(plans["guide"].weights) == 30
    assert "under data.eval too" in refusal(capsys, *own, "method.guide.data=dev.csv", "output=other")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (["bias.words=[zebra]"], "match no row"),
        (["bias.words=[post]"], "match every row"),
        (["bias={kind: column, column: sight}"], "no column 'sight'"),
        (["bias.words=[0x5]"], "No training row"),
        (["bias=null"], "metric: worst_group needs the groups"),
        (["bias=null", "metric=accuracy", "method=dfr"], "dfr needs the groups"),
        (["bias=null", "metric=accuracy", "method={name: jtt, train: {balance: groups}}"], "The first stage"),
        (["bias.words=[0x5, 0x6]", "method=dfr"], "Raise method.holdout"),
    ],
)
def test_groups_that_cannot_work_are_refused_before_training(folder, capsys, changes, cause):
    changes = [each.replace("0x5", "'0x5'").replace("0x6", "'0x6'") for each in changes]
    assert cause in refusal(capsys, *TRAIN, *changes)
    assert not Path("run").exists()


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_the_split_sees_a_shortcut_under_a_lopsided_prior(is_calibrated):
    random = np.random.default_rng(0)
    gold = (random.random(20_000) < 0.05).astype(int)
    cue = random.normal(gold - 0.5)
    rare = 1 / (1 + np.exp(-cue) * (19 if is_calibrated else 1))
    split = Split.at(np.column_stack([1 - rare, rare]), gold, "auto", allow_for_prior=True)
    assert (split.correct == ((cue > 0) == gold)).mean() > 0.98
    left = ~split.biased
    assert balanced_accuracy_score(gold[left], cue[left] > 0) == pytest.approx(0.5, abs=0.02)
    assert split.starved_classes() == []
