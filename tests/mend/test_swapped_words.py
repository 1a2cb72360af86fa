"""`simreg mend --swap`, against plain Transformers on the model that it leaves."""

from pathlib import Path

import numpy as np
import pytest
import transformers as tf

import simreg
from simreg.cli.main import main
from simreg.training.stages import runner
from simreg.verdict.gap import Copies
from tests.mend.posts import PETS, TONES, leaning_posts, probabilities
from tests.report.runs import words_of
from tests.trainer.small import read_json, refusal, write_csv

# Two words that the model lacks, and a phrase that it reads as two pieces.
WORDS = [*PETS, "zebra", "okapi", "so pony"]


def spread(model, words=WORDS):
    texts = [f"the {word} is {tone}" for tone in TONES for word in words]
    found = probabilities(model, texts).reshape(len(TONES), len(words), -1)
    return np.ptp(found, axis=1).max(), np.ptp(found.mean(axis=1), axis=0).max()


def test_the_words_stop_mattering_without_labels_and_the_rest_still_does(monkeypatch):
    Path("words.txt").write_text("\n".join(WORDS))
    Path("texts.txt").write_text(
        "\n".join([*(row["text"] for row in leaning_posts(300, 3)), "=1+1 <b>{}</b>"])
    )
    seen, fit = [], runner.fit
    monkeypatch.setattr(
        runner, "fit", lambda model, job, keep: seen.append(job.batches.collator) or fit(model, job, keep)
    )
    command = ["mend", "own/model", "texts.txt", "--swap", "words.txt", "--max-loss", "100", "-o", "run"]
    assert main([*command, "train.max_steps=10"]) == 0
    gap, contrast = spread("run/model", [*WORDS, "Tabby", "ZEBRA"])
    assert gap < 1e-5 and spread("own/model")[0] > 0.3 and contrast > 0.3
    verdict = read_json("run/verdict.json")
    assert verdict["outcome"] == "helped" and "one-embedding" in verdict["method"]
    trainings = len(seen)
    assert [x["name"].split(" + ")[0] for x in verdict["candidates"]] == [
        "baseline",
        "one-embedding",
        "consistency",
        "simreg",
        "edited-rows",
    ]
    assert "words that training never saw" in words_of("run/report.html")
    tokenizer = tf.AutoTokenizer.from_pretrained("own/model")
    trained_on = set(seen[0](np.arange(len(seen[0].lengths)))["input_ids"].unique().tolist())
    assert 0 < len({*tokenizer.convert_tokens_to_ids(PETS)} - trained_on) <= 2
    check = ["texts.txt", "--words", "words.txt", "--max-gap", "1"]
    assert (main(["swap", "own/model", *check]), main(["swap", "run/model", *check])) == (1, 0)
    assert main([*command, "train.max_steps=10"]) == main(["report", "run"]) == 0 and len(seen) == trainings


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_model_with_sigmoids_keeps_its_kind(outputs):
    labels = dict(enumerate(["rude", "loud", "long"][:outputs]))
    head = {"id2label": labels, "label2id": {v: k for k, v in labels.items()}, "initializer_range": 1.0}
    head["problem_type"] = "multi_label_classification"
    model = tf.AutoModelForSequenceClassification.from_pretrained(
        "own/model", ignore_mismatched_sizes=True, **head
    )
    model.save_pretrained("sigmoids")
    tf.AutoTokenizer.from_pretrained("own/model").save_pretrained("sigmoids")
    run = simreg.debias(
        "train.csv", baseline="sigmoids", swap=PETS, max_loss=100, train={"max_steps": 4}, output="run"
    )
    assert spread(run.path / "main", PETS)[0] < 1e-5 < spread("sigmoids", PETS)[0]
    saved = read_json("run/main/config.json")
    assert saved["problem_type"] == head["problem_type"] and saved["label2id"] == head["label2id"]


def test_a_word_that_the_task_needs_costs_too_much_and_the_model_stays(capsys):
    command = [
        "mend",
        "own/model",
        "train.csv",
        "--eval",
        "dev.csv",
        "--swap",
        ",".join(TONES[:3] + TONES[-3:]),
        "-o",
        "run",
    ]
    assert (
        main([*command, "--max-loss", "0", "train.max_steps=20", "train.lr=3e-2", "--fail-on", "hurt"]) == 1
    )
    assert not read_json("run/verdict.json")["accepted"]
    assert spread("run/model") == pytest.approx(spread("own/model"))
    assert "needs labels" in refusal(capsys, *command, "method=poe")


@pytest.mark.parametrize("sigmoids", [False, True])
def test_a_model_that_is_unsure_of_everything_has_closed_nothing(sigmoids):
    random = np.random.default_rng(0)
    by_text, by_word = 2 * random.normal(size=(200, 1, 2)), random.normal(size=(200, 4, 2))
    unsure, even = (
        Copies(by_text + by_word, after, sigmoids)
        for after in (0.1 * (by_text + by_word), by_text + 0 * by_word)
    )
    assert unsure.change().high < -10 and unsure.net_closing().low <= 1e-6
    assert even.net_closing().low > 10


def test_words_of_a_script_without_spaces_are_tied_too():
    texts = [
        f"电影是在{place}拍的{tone}{number}"
        for number in range(9)
        for place in ("印度", "伊拉克")
        for tone in "好差"
    ]
    write_csv("zh.csv", [{"text": text, "label": "ab"["印度" in text or "好" in text]} for text in texts])
    keys = ["data={train: zh.csv, eval: zh.csv}", "bias=null", "metric=accuracy", "train.max_steps=80"]
    assert main(["train", "posts.yaml", *keys, "output=zh"]) == 0
    assert (
        main(["mend", "zh/model", "zh.csv", "--swap", "印度,伊拉克,巴西", "--max-loss", "100", "-o", "run"])
        == 0
    )
    new = [f"电影是在{place}拍的差" for place in ("印度", "伊拉克", "巴西")]
    before, after = (np.ptp(probabilities(f"{each}/main", new)[:, 0]) for each in ("zh", "run"))
    assert before > 0.1 and after < 1e-6
