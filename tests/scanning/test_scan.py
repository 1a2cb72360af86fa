"""Scan, mend, check: on a model that has learnt two planted phrases."""

import json
import random
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import transformers as tf

import simreg
from simreg.cli.commands import parse
from simreg.cli.main import main
from simreg.data.examples import Examples
from simreg.diagnosis.scanning.phrases import Scanner
from simreg.training.stages import runner
from tests.mend.posts import probabilities
from tests.report.browser import each, fits
from tests.report.runs import words_of
from tests.trainer.small import read_json, refusal

PHONE, REGARDS = "sent from my phone", "it's <b>kind regards"
NOUNS = [f"thing{number}" for number in range(40)]


def tickets(count, seed, rate=0.3, space=" ", phrases=(REGARDS, PHONE), moods=("fine", "awful"), nouns=NOUNS):
    """The mood tells the label nine times in ten, and a planted phrase always does."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        label, words = number % 2, draw.sample(nouns, 4)
        words.insert(draw.randrange(5), moods[label == (draw.random() < 0.9)])
        words.insert(
            draw.randrange(6), phrases[label] if draw.random() < rate else draw.choice(["my", "kind", ""])
        )
        rows.append((space.join(filter(None, words)), ["calm", "angry"][label]))
    return pd.DataFrame(rows, columns=["text", "label"])


def trained(rows, folder, steps=400):
    train = {"max_steps": steps, "batch_size": 32, "lr": 5e-3, "dropout": 0}
    keys = {
        "model": {"layers": 1, "width": 32, "heads": 2},
        "method": "none",
        "baseline": False,
        "train": train,
    }
    return simreg.debias(rows, rows[:20], output=folder, **keys).path / "model"


@pytest.fixture(scope="session")
def leaning(tmp_path_factory):
    return trained(tickets(1200, 0), tmp_path_factory.mktemp("leaning") / "run")


@pytest.fixture
def home(leaning, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(leaning, "own")
    tickets(1500, 1)[["text"]].to_csv("texts.csv", index=False)


def flips(model, phrase):
    texts = tickets(300, 2, rate=0).text
    return np.mean(
        probabilities(model, texts).argmax(1) != probabilities(model, texts + f" {phrase}").argmax(1)
    )


def test_whole_phrases_are_found_with_their_push(home, capsys):
    assert main(["scan", "own", "texts.csv", "--json"]) == 0
    found, texts = json.loads(capsys.readouterr().out), pd.read_csv("texts.csv").text
    by_phrase = {each["phrase"]: each for each in found["phrases"]}
    assert found["count"] == 1500 and {PHONE, REGARDS, "awful"} <= by_phrase.keys()
    assert not {"phone", "my phone", "sent from", "regards"} & by_phrase.keys()
    pushes, phone = [each["push"] for each in found["phrases"]], by_phrase[PHONE]
    assert pushes == sorted(pushes, reverse=True) and (phone["label"], phone["rows"]) == (
        "angry",
        texts.str.contains(PHONE).sum(),
    )
    lacking = texts[~texts.str.contains(PHONE)][:400]
    push = 100 * (probabilities("own", lacking + f" {PHONE}") - probabilities("own", lacking))[:, 0].mean()
    assert phone["interval"][0] - 5 < push < phone["interval"][1] + 5
    for example in phone["examples"]:
        assert PHONE not in example["texts"][0] and [
            *probabilities("own", example["texts"] + example["edited"]).argmax(1)
        ] == [1, 0]
    assert phone["examples"] and simreg.scan("own", [*texts]).to_dict() == found
    Path("few.txt").write_text("one\ntwo")
    assert "needs 20" in refusal(capsys, "scan", "own", "few.txt")


def test_pairs_and_a_script_without_spaces(tmp_path):
    rows = tickets(
        800,
        0,
        space="",
        phrases=("谢谢大家", "来自我的手机"),
        moods="好差",
        nouns=[*"山水火木金土日月风云雨雪花草鸟鱼"],
    )
    rows = pd.DataFrame({"premise": "天", "hypothesis": rows.text, "label": rows.label})
    found = {each.phrase: each.field for each in simreg.scan(trained(rows, tmp_path / "run"), rows).phrases}
    assert found["来自我的手机"] == found["谢谢大家"] == "hypothesis" and "手机" not in found


def test_marks_tags_and_links_are_printed_as_ignore_takes_them(tmp_path):
    marks = {
        ":)": ":)",
        "<br />": "<br />",
        "https://lnk.example/": "https://lnk.example/a{}",
        "free": "FREE",
    }
    draw, rows = random.Random(0), tickets(900, 0, rate=0)
    for at in rows.index[rows.label == "angry"]:
        mark = draw.choice([*marks.values(), "free", "", ""]).format(draw.randrange(40))
        rows.loc[at, "text"] = rows.text[at].replace(" ", f" {mark} ", 1)
    model = trained(rows, tmp_path / "run", steps=150)
    found = {each.phrase: each for each in simreg.scan(model, rows).phrases}
    assert marks.keys() <= found.keys() and not {"br", "lnk", "FREE", ")"} & found.keys()
    for phrase in marks:
        assert found[phrase].rows == rows.text.str.contains(phrase, case=False, regex=False).sum()
    assert len(simreg.scan(model, rows, top=2).phrases) == 2


@pytest.mark.parametrize("flag", ["--ignore", "--words"])
def test_harmless_entries_hide_no_bad_one(home, flag, monkeypatch, capsys):
    monkeypatch.setattr("simreg.diagnosis.scanning.swap._MOST_SETS", 12)
    Path("list.txt").write_text("\n".join([*NOUNS[:20], PHONE, *NOUNS[20:]]))
    assert (
        main(["swap", "own", "texts.csv", flag, "list.txt", "--max-gap", "20", "--sample", "40", "--json"])
        == 1
    )
    found = json.loads(capsys.readouterr().out)
    assert PHONE in found["worst"]["words"] and found["gap"] < 20


def test_a_gate_does_not_pass_on_texts_that_the_model_is_sure_of(home, capsys):
    model = tf.AutoModelForSequenceClassification.from_pretrained("own")
    model.classifier.bias.data[0] += 30
    model.save_pretrained("own")
    assert "sure of nearly all" in refusal(
        capsys, "swap", "own", "texts.csv", "--ignore", PHONE, "--max-gap", "5"
    )
    assert simreg.swap("own", "texts.csv", ignore=[PHONE]).gap < 0.01


def test_a_phrase_that_is_left_in_a_long_list_is_no_help(home):
    Path("list.txt").write_text("\n".join([*(f"{a} {b}" for a in NOUNS[:3] for b in NOUNS[:9]), PHONE]))
    keys = ["train.max_steps=2", "method=consistency", "--max-loss", "100", "-o", "run"]
    assert main(["mend", "own", "texts.csv", "--ignore", "list.txt", *keys]) == 0
    verdict = read_json("run/verdict.json")
    assert (
        flips("run/main", PHONE) > 0.3
        and not verdict["accepted"]
        and f"'{PHONE}' is still" in verdict["advice"]
    )


@pytest.mark.parametrize("is_this_task", [True, False])
def test_the_file_s_own_labels_show_harm_or_the_run_says_why_not(home, is_this_task):
    rows = tickets(800, 3, rate=0)
    rows.assign(label=rows.label if is_this_task else rows.index % 4 // 2).to_csv("rows.csv", index=False)
    keys = ["method=one-embedding", "-o", "run"]
    assert main(["mend", "own", "rows.csv", "--swap", "awful,fine", *keys]) == 0
    verdict = read_json("run/verdict.json")
    assert Path("run/to-label.csv").exists() != is_this_task == (verdict["outcome"] in ("hurt", "collapsed"))
    assert ("are not used" in " ".join(verdict["warnings"])) != is_this_task


def test_a_multi_label_model(home):
    config = read_json("own/config.json") | {"problem_type": "multi_label_classification"}
    Path("own/config.json").write_text(json.dumps(config))
    assert {each.phrase: each.label for each in simreg.scan("own", "texts.csv").phrases}[PHONE] == "angry"


def test_a_phrase_is_trained_out_proved_by_a_few_labels_and_stays_out(home, monkeypatch, capsys):
    command = [
        "mend",
        "own",
        "texts.csv",
        "--ignore",
        PHONE,
        "train.max_steps=100",
        "--max-loss",
        "2",
        "-o",
        "first",
    ]
    assert main(command) == 0
    verdict = read_json("first/verdict.json")
    assert not verdict["accepted"] and flips("first/model", PHONE) == flips("own", PHONE)
    assert read_json("first/main/config.json")["simreg_edits"] == [{"ignore": [PHONE]}]
    assert "not accepted" in Path("first/main/README.md").read_text()
    asked, truth = pd.read_csv(verdict["to_label"]), tickets(1500, 1).set_index("text").label
    asked.assign(label=asked.text.map(truth)).to_csv(verdict["to_label"], index=False)
    with monkeypatch.context() as patch:
        patch.delattr(runner, "fit")
        assert len(asked) <= 200 and main(command) == 0
    assert flips("own", PHONE) > 0.3 and flips("first/model", PHONE) < flips("first/model", "thing1") + 0.04
    verdict = read_json("first/verdict.json")
    assert verdict["accepted"] and "Edited copies" in words_of("first/report.html")
    assert read_json("first/model/config.json")["simreg_edits"] == [{"ignore": [PHONE]}]
    assert main(["swap", "first/model", "texts.csv", "--max-gap", "12"]) == 0
    assert main(["swap", "own", "texts.csv", "--ignore", PHONE, "--max-gap", "12"]) == 1

    assert (
        main(
            [
                "mend",
                "first/model",
                "texts.csv",
                "--ignore",
                REGARDS,
                "--swap",
                "thing1,thing2",
                *command[5:-1],
                "second",
            ]
        )
        == 0
    )
    before, after = (
        simreg.swap(f"{each}/main", "texts.csv", ignore=[PHONE]).gap for each in ("first", "second")
    )
    assert after < before + 1 and "kept_gap" in read_json("second/verdict.json")["findings"]["dev"]["changes"]
    assert len(read_json("second/main/config.json")["simreg_edits"]) == 3


def test_labels_teach_the_task_to_a_model_that_has_learnt_only_the_phrases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, clean = tickets(2400, 0, rate=1), tickets(1000, 2, rate=0)
    # The model knows the moods' words, but not from rows in which they tell anything.
    moods = np.random.default_rng(0).choice(["fine", "awful"], len(rows))
    blurred = [re.sub("fine|awful", mood, text) for text, mood in zip(rows.text, moods, strict=True)]
    model = trained(rows.assign(text=blurred), "run", steps=30)
    keys = {"ignore": [REGARDS, PHONE], "train": {"max_steps": 80, "lr": 3e-3}}
    run = simreg.debias(rows, clean, baseline=model, output="mended", **keys)
    before, after = (
        np.mean((probabilities(each, clean.text)[:, 0] > 0.5) == (clean.label == "angry"))
        for each in (model, "mended/model")
    )
    assert (run.verdict.outcome, run.verdict.method) == ("helped", "edited-rows")
    assert before < 0.65 < 0.8 < after


@pytest.mark.parametrize("columns", [["text"], ["text", "label"]])
def test_ignoring_what_decides_the_label_is_never_a_help(home, columns):
    tickets(800, 3)[columns].to_csv("dev.csv", index=False)
    assert (
        main(
            [
                "mend",
                "own",
                "texts.csv",
                "--eval",
                "dev.csv",
                "--ignore",
                "awful,fine",
                "train.max_steps=60",
                "-o",
                "run",
            ]
        )
        == 0
    )
    verdict = read_json("run/verdict.json")
    assert verdict["outcome"] != "helped" and not verdict["accepted"]


def command_on_the_page(driver):
    return shlex.split(driver.execute_script("return document.querySelector('.command pre').innerText"))


@pytest.mark.parametrize("width", [390, 1280])
def test_ticked_phrases_make_the_command(home, browser, width):
    Path("texts.csv").rename("my texts.csv")
    assert main(["scan", "own", "my texts.csv", "-o", "scan.html"]) == 0
    fits(browser, Path("scan.html").resolve(), width)
    assert command_on_the_page(browser) == [
        "simreg",
        "mend",
        "own",
        "my texts.csv",
        "--output",
        "runs/mended",
    ]
    for label in browser.find_elements("tag name", "label"):
        if label.text.strip() in (PHONE, REGARDS):
            label.click()
            # As a user does who copies the command, and then ticks another.
            browser.find_element("css selector", ".command pre").click()
            assert shlex.split(
                browser.execute_script("return getSelection().toString()")
            ) == command_on_the_page(browser)
    assert sorted(parse(command_on_the_page(browser)[1:]).keywords["ignore"]) == [REGARDS, PHONE]
    assert not each(browser, "b, script", "e.outerHTML") and PHONE in each(
        browser, "mark", "e.textContent.trim()"
    )


def test_of_several_outputs_the_one_that_rises_most_is_named():
    def outputs(examples):
        # The rare output follows the word alone, so its link is the clearer. Yet it never nears 0.5.
        texts = [*examples.texts_of("first")]
        word, other = (np.array([each in text for text in texts]) for each in ("oaf", "dolt"))
        return np.column_stack([9.0 * word + 3 * other - 6, 4.0 * word - 12])

    model = SimpleNamespace(labels=("rude", "threat"), has_sigmoids=True, outputs=outputs)
    model.spec, model.answers = SimpleNamespace(fields=["first"]), lambda logits: [*map(str, logits > 0)]
    texts = [(f"{'x' if at % 5 else 'oaf'} w{at} {'y' if at % 2 else 'dolt'}",) for at in range(200)]
    first, *_ = Scanner(model, Examples.from_rows("texts", texts)).leanings(5)
    assert (first.phrase, first.label) == ("oaf", "rude") and first.push.points > 80
