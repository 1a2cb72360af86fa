"""`auto` and `simreg mend`, against plain Transformers on the model that they leave."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import simreg
from simreg.cli.main import main
from simreg.errors import Stopped
from simreg.methods.contest import contest
from simreg.runs.finished import Run
from simreg.training.stages import runner
from tests.mend.posts import leaning_posts, probabilities
from tests.report.runs import words_of
from tests.scale.processes import results_of
from tests.trainer.small import fact_checks, read_json, refusal, stories, write_csv

MEND = ["mend", "own/model", "train.csv", "--eval", "dev.csv", "--words", "tabby", "--max-loss", "12"]
SHORT = ["train.max_steps=24", "train.lr=1e-2"]


def weights(run):
    return load_file(f"{run}/model/model.safetensors")


def worst_group(model):
    rows = pd.read_csv("dev.csv")
    right = (probabilities(model, rows.text)[:, 1] > 0.5) == (rows.label == "rude")
    return right.groupby([rows.label, rows.site]).mean().min()


def test_mend_leaves_one_better_model_and_goes_on_after_a_stop(capsys, monkeypatch):
    assert main([*MEND, *SHORT, "-o", "run", "--fail-on", "unclear"]) == 0
    out, err = capsys.readouterr()
    verdict, scores = read_json("run/verdict.json"), read_json("run/metrics.json")["main"]["dev"]
    assert worst_group("run/model") == pytest.approx(scores["worst_group"]["accuracy"])
    assert worst_group("run/model") > worst_group("own/model") + 0.1
    assert read_json("run/model/config.json") == read_json("own/model/config.json")
    tried = {each["name"]: each for each in verdict["candidates"]}
    assert list(tried) == ["baseline", "threshold", "subtract", "edited-rows", "poe", "group-dro", "simreg"]
    assert (
        tried[verdict["method"]]["result"] == "won"
        and sum("dropped" in x["result"] for x in tried.values()) >= 2
    )
    assert "minute" in err and all(name in out and name in words_of("run/report.html") for name in tried)
    assert verdict["method"] in Path("run/model/README.md").read_text()

    fit, started = runner.fit, []

    def stop_at_the_third(model, job, keep):
        if len(started) == 2:
            started.append(None)
            raise Stopped
        started.append(job.work)
        fit(model, job, keep)

    monkeypatch.setattr(runner, "fit", stop_at_the_third)
    assert main(["train", "run/recipe.yaml", "output=again"]) == 130
    assert main([*MEND, *SHORT, "-o", "again"]) == 0
    assert len(set(started)) == len(started) and read_json("again/verdict.json") == verdict
    torch.testing.assert_close(weights("again"), weights("run"), rtol=0, atol=0)


def mended_on_ranks(folder, output):
    import os

    os.chdir(folder)
    assert main([*MEND, *SHORT, "-o", output, "method.candidates=[subtract, poe, group-dro]"]) == 0


def test_two_ranks_choose_as_one_does(tmp_path):
    mended_on_ranks(tmp_path, "one")
    results_of(mended_on_ranks, tmp_path, "two", ranks=2)
    one, two = (read_json(f"{run}/verdict.json") for run in ("one", "two"))
    assert (one["method"], one["share"], one["outcome"]) == (two["method"], two["share"], two["outcome"])
    assert one["share"] > 0 and one["gain"] == pytest.approx(two["gain"], abs=1)


def test_a_folded_subtraction_gives_the_logits_of_the_two_models():
    train = pd.read_csv("train.csv")
    assert (
        main([*MEND, "method.candidates=[subtract]", "train.max_steps=120", "train.lr=3e-3", "-o", "run"])
        == 0
    )
    folded = "run/candidates/subtract/main"
    before, after = (
        torch.tensor(probabilities(each, train.text)).log().diff()[:, 0] for each in ("own/model", folded)
    )
    change, has_word = pd.Series(after - before), train.site == "cats"
    assert change[has_word].mean() < -0.5 < 0.5 < change[~has_word].mean()
    assert change.corr(has_word) < -0.8


def test_clean_rows_are_a_candidate_and_one_that_fails_does_not_end_the_run():
    write_csv(
        "clean.csv",
        [row for row in leaning_posts(200, 2) if (row["site"] == "cats") != (row["label"] == "rude")],
    )
    keys = ["method=auto", "method.guide.data=clean.csv", "train.max_steps=4"]
    assert (
        main(
            [
                "train",
                "posts.yaml",
                *keys,
                "bias={kind: weak-model, model: {width: 8}, threshold: 0.999}",
                "metric=accuracy",
            ]
        )
        == 0
    )
    results = {each["name"]: each["result"] for each in read_json("run/verdict.json")["candidates"]}
    assert "failed" not in results["clean-rows"] and "No training row is biased" in results["simreg"]


def test_a_model_with_nothing_to_mend_comes_back_unchanged():
    frames = pd.read_csv("train.csv"), pd.read_csv("dev.csv")
    run = simreg.debias(
        *frames,
        baseline="own/model",
        words=["so"],
        train={"max_steps": 1, "lr": 1e-9},
        metric="accuracy",
        output="run",
    )
    assert (run.verdict.method, run.verdict.accepted, run.verdict.share) == ("baseline", False, 0)
    torch.testing.assert_close(weights("run"), weights("own"), rtol=0, atol=0)


def test_the_audit_names_the_shortcut_and_a_named_test_set_never_chooses(capsys):
    write_csv("pairs.csv", fact_checks(300, 0))
    write_csv("test.csv", fact_checks(20, 1))
    quick = ["train.max_steps=2", "method.candidates=[poe]"]
    assert (
        main(
            ["train", "posts.yaml", "data={train: pairs.csv, eval: test.csv}", "bias=null", "metric=accuracy"]
        )
        == 0
    )
    command = ["mend", "run/model", "pairs.csv", "--eval", "test=test.csv", *quick]
    assert "by heart" in refusal(capsys, *command)
    write_csv("unseen.csv", fact_checks(60, 2))
    assert main([*command, "--eval", "unseen.csv"]) == 0
    recipe = read_json("runs/run-mended/run.json")["recipe"]
    assert recipe["bias"]["kind"] == simreg.find_shortcuts("pairs.csv").recipe["bias"]["kind"]
    assert (
        list(recipe["data"]["eval"]) == ["dev", "test"]
        and recipe["data"]["eval"]["dev"]["path"] == "unseen.csv"
    )

    write_csv(
        "pairs.csv",
        [row | {"label": ["REFUTES", "SUPPORTS"][n % 2]} for n, row in enumerate(fact_checks(300, 0))],
    )
    assert "finds no shortcut" in refusal(capsys, "mend", "run/model", "pairs.csv", "-o", "none")
    assert not Path("none").exists()


def test_words_that_the_data_hardly_has_are_refused_before_training(capsys):
    rows = leaning_posts(100, 0)
    write_csv("rare.csv", rows[4:] + [row | {"text": f"{row['text']} zebra"} for row in rows[:4]])
    assert "--swap" in refusal(
        capsys, "mend", "own/model", "rare.csv", "--eval", "dev.csv", "--words", "zebra"
    )


def test_a_baseline_below_the_linear_model_is_named():
    keys = ["data={train: dev.csv, eval: train.csv}", "train.max_steps=1", "method=poe"]
    assert main(["train", "posts.yaml", *keys]) == 0
    assert "linear model" in json.dumps(read_json("run/verdict.json")["warnings"])


@pytest.mark.parametrize(
    ("harm", "spared", "left"), [("false-positives", "civil", 2 / 3), ("false-negatives", "rude", 0.8)]
)
def test_the_named_harm_falls_and_a_mere_threshold_is_called_one(harm, spared, left):
    """The model has only 21 false negatives with the word, so their fall is a rough one."""
    keys = ["positive=rude", "method.candidates=[threshold, poe]", "train.max_steps=2", "train.lr=1e-9"]
    assert main([*MEND, "--reduce", harm, *keys, "-o", "run"]) == 0
    rows, verdict = (
        pd.read_csv("dev.csv").query("label == @spared and site == 'cats'"),
        read_json("run/verdict.json"),
    )
    before, after = (
        ((probabilities(each, rows.text)[:, 1] > 0.5) != (spared == "rude")).mean()
        for each in ("own/model", "run/main")
    )
    assert (
        after <= left * before and verdict["method"] == "threshold" and "The price is" in verdict["summary"]
    )
    assert "by a moved threshold" in verdict["summary"] and "The harm" in words_of("run/report.html")
    assert f"the '{spared}' texts with a listed word" in verdict["summary"]
    old, new = (probabilities(each, rows.text)[:, 1] for each in ("own/model", "run/main"))
    assert ((old > verdict["threshold"]) == (new > 0.5)).all()


def test_a_class_that_the_training_rows_lack_keeps_its_output_and_is_judged():
    rows = pd.read_csv("train.csv")
    pd.concat([rows, rows[:160].assign(text="the moon is cheese", label="odd")]).to_csv(
        "three.csv", index=False
    )
    assert (
        main(
            [
                "train",
                "posts.yaml",
                "data.train=three.csv",
                "bias=null",
                "metric=accuracy",
                "baseline=false",
                "train.max_steps=60",
                "output=three",
            ]
        )
        == 0
    )
    odd = pd.DataFrame({"text": [f"the moon is cheese{' !' * n}" for n in range(1, 9)], "label": "odd"})
    pd.concat([pd.read_csv("dev.csv"), odd]).to_csv("dev.csv", index=False)
    assert main(["mend", "three/model", *MEND[2:], *SHORT, "method=poe", "-o", "run"]) == 0
    assert "'odd' texts" in words_of("run/report.html")
    assert read_json("run/main/config.json")["id2label"] == {"0": "civil", "1": "odd", "2": "rude"}
    assert probabilities("run/main", ["the moon is cheese"]).argmax() == 1


def test_made_rows_train_choose_and_judge_where_real_ones_cannot_show_the_shortcut():
    write_csv("stories.csv", stories(1500, 0)), write_csv("others.csv", stories(300, 1))
    keys = [
        "data={train: stories.csv, eval: others.csv}",
        "bias=lexical-overlap",
        "metric=accuracy",
        "max_loss=5",
    ]
    assert main(["train", "posts.yaml", *keys, "method=made-rows", "train.balance=none"]) == 0
    data, verdict = Run.open(Path("run")).read_data(False), read_json("run/verdict.json")
    made = [*data.evals["dev/exchanged"].texts()]
    assert len(made) >= 60 and {first for first, _ in made} <= {*data.development.texts_of("first")}
    assert all(first != second and sorted(first.split()) == sorted(second.split()) for first, second in made)
    assert verdict["findings"]["dev"]["hard_rows"] == "dev/exchanged"


@pytest.mark.parametrize(("lead", "result"), [(4, "not needed"), (2, "dropped after its trial")])
def test_a_decisive_lead_of_made_rows_spares_the_others_their_trials(lead, result, monkeypatch):
    """`lead` is in standard errors, over the trial before it."""
    merits, search = iter([5, 5 + lead, 1]), contest.Contest._search

    def rigged(*arguments):
        found = search(*arguments)
        return replace(found, best=replace(found.best, share=1.0, merit=next(merits), merit_error=1.0))

    monkeypatch.setattr(contest.Contest, "_search", rigged)
    monkeypatch.setattr(contest, "_MOST_FINALISTS", 0)
    write_csv("stories.csv", stories(600, 0)), write_csv("others.csv", stories(100, 1))
    keys = ["data={train: stories.csv, eval: others.csv}", "bias=lexical-overlap", "metric=accuracy"]
    method = "method={name: auto, candidates: [poe, made-rows, reweight]}"
    assert main(["train", "posts.yaml", *keys, method, "train.max_steps=4", "train.balance=none"]) == 0
    assert Path("run/candidates/poe-trial").exists() and not Path("run/candidates/made-rows-trial").exists()
    assert Path("run/candidates/reweight-trial").exists() == (result != "not needed")
    assert read_json("run/curve.json")["candidates"][-1]["result"] == result


def test_made_rows_without_nouns_is_refused_before_training_or_merely_loses(capsys):
    pairs = [
        {"premise": f"go {i}", "hypothesis": f"go {i // 2}", "label": "entailment" if i % 2 else "neutral"}
        for i in range(200)
    ]
    write_csv("verbs.csv", pairs[:150]), write_csv("more.csv", pairs[150:])
    command = ["train", "posts.yaml", "data={train: verbs.csv, eval: more.csv}", "bias=lexical-overlap"]
    command += ["metric=accuracy", "train.max_steps=4", "train.balance=none"]
    assert "two nouns" in refusal(capsys, *command, "method=made-rows")
    assert not Path("run/baseline").exists()
    assert main([*command, "method={name: auto, candidates: [made-rows, poe]}"]) == 0
    assert read_json("run/curve.json")["candidates"][1]["result"] == "does not apply"


def test_a_run_with_nothing_to_choose_by_says_so_before_it_trains(capsys):
    pd.read_csv("dev.csv")[:30].to_csv("dev.csv", index=False)
    assert main([*MEND, "method=poe", "train.max_steps=1"]) == 0
    err = capsys.readouterr().err
    assert 0 < err.find("nothing to choose by") < err.find("unblended")
