import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from simreg.cli.main import main
from simreg.errors import InputError
from simreg.report.answer import find_answer
from simreg.report.inside import run_probes
from simreg.report.page import write_quick_report
from simreg.report.scores import Part, choose_focus
from simreg.report.study import Study
from simreg.report.texts import changed_examples
from simreg.runs.finished import Run
from tests.analysis.saved import outputs_one_by_one, printed, read_csv
from tests.report.runs import CHALLENGE, GROUP, variant, words_of
from tests.trainer.small import read_json, refusal
from tests.verdict.findings import finding

pytestmark = pytest.mark.usefixtures("copy")


def study_of(folder="run"):
    return Study([Run.open(Path(folder))], allow_code=False)


def test_the_full_report_has_every_section_and_figure():
    words, metrics = words_of("full.html"), read_json("run/metrics.json")
    before, after = (100 * metrics[stage][CHALLENGE]["accuracy"] for stage in ("baseline", "main"))
    assert f"baseline {before:.1f}% repaired {after:.1f}%" in words.partition("Give-away phrases")[0]
    group = [
        100 * metrics[stage]["dev"]["groups"]["kind"][GROUP]["accuracy"] for stage in ("baseline", "main")
    ]
    assert f"kind: {GROUP} 40 rows {group[0]:.1f} {group[1]:.1f}" in words
    assert "is not" in words.partition("Phrase train")[2]
    assert "Negation" in words and 'class="note"' not in Path("full.html").read_text(encoding="utf-8")
    kinds = {"confidence": 1, "cross-entropy": 1, "similarity": 1, "heatmap": 2, "compression": 1, "probe": 1}
    wanted = {
        f"{kind}-{n + 1}.pdf" for kind, count in (kinds | {"recovery": 2}).items() for n in range(count)
    }
    assert {file.name for file in Path("figures").iterdir() if file.read_bytes()[:4] == b"%PDF"} == wanted


def test_fixed_and_broken_rows_and_the_interval_follow_from_the_models():
    rows, labels = read_csv("dev.csv"), read_json("run/main/config.json")["id2label"]
    before, after = (
        np.array([labels[str(int(out.logits.argmax()))] for out in outputs_one_by_one(f"run/{stage}", rows)])
        == [row["label"] for row in rows]
        for stage in ("baseline", "main")
    )
    study = study_of()
    found = changed_examples(study, study.mains[0], Part("dev"))
    for kind, wanted in (("fixed", after & ~before), ("broken", before & ~after)):
        assert found[kind].count == wanted.sum() > 0
        for example in found[kind].shown:
            # The header is line 1.
            row = rows[example.row - 2]
            assert wanted[example.row - 2]
            assert (example.texts["claim"], example.label) == (row["claim"], row["label"])
            assert example.mistake != example.label
    (card,) = (
        each
        for each in find_answer(study, choose_focus(study, None)).cards(study.mains[0])
        if "whole" in each.title
    )
    assert (card.change.before, card.change.points) == pytest.approx(
        (100 * before.mean(), 100 * (after.mean() - before.mean()))
    )


def test_the_challenge_is_chosen_without_the_debiased_model():
    variant("hard", {("baseline", "dev"): 0.9, ("baseline", CHALLENGE): 0.5, ("main", CHALLENGE): 0.0})
    variant("easy", {("baseline", "dev"): 0.9, ("baseline", CHALLENGE): 0.88, ("main", CHALLENGE): 1.0})
    assert choose_focus(study_of("hard"), None).challenge == Part(CHALLENGE)
    assert choose_focus(study_of("easy"), None).challenge == Part("dev", "conflicting")
    assert choose_focus(study_of("easy"), CHALLENGE).challenge == Part(CHALLENGE)


def test_a_comparison_is_averaged_over_seeds_and_led_by_its_best_setting(capsys):
    for seed, points in enumerate((8, 9, 10)):
        variant(f"grid/a/seed-{seed}", seed=seed, found=finding(points, 8, 5, reach=0), weight=3.0)
    variant("grid/b/seed-0", found=finding(7, 6, 5), weight=0.5)
    variant("grid/d/seed-0", found=finding(70, 0, 5), weight=99.0)
    variant("grid/c/seed-0", name="unfinished")
    Path("grid/c/seed-0/metrics.json").unlink()
    # Student's t for two degrees of freedom is 4.303.
    assert "Helped: accuracy +9.0 points (+6.5 to +11.5)" in printed(capsys, "report", "grid", "--quick")
    words = words_of("grid/report.html")
    assert "simreg weight=3 leads" in words and "simreg weight=3 3 seeds helped +9.0 (+6.5 to +11.5)" in words
    assert "simreg weight=0.5 1 seed helped +7.0" in words and "simreg weight=99 1 seed hurt +70.0" in words
    assert "unfinished" not in words and "baseline of" not in words


def test_runs_on_other_data_get_a_chapter_each_and_changed_data_is_not_quoted(capsys):
    variant("other")
    record = read_json("other/run.json")
    record["inputs"]["data.train"] = "another"
    Path("other/run.json").write_text(json.dumps(record))
    printed(capsys, "report", "run", "other", "--quick")
    _, first, second = Path("report.html").read_text(encoding="utf-8").split("<article")
    assert "the door is" in first and "has changed" not in first
    assert "the door is" not in second and "train.csv has changed since other was trained" in second


def test_without_data_baseline_or_bias_model_the_scores_remain(capsys):
    metrics = read_json("run/metrics.json")
    scores = {
        key: value for key, value in metrics["main"]["dev"].items() if key not in ("aligned", "conflicting")
    }
    Path("run/metrics.json").write_text(json.dumps({"main": {"dev": scores}}))
    for gone in ("train.csv", "run/split.json"):
        Path(gone).unlink()
    assert f"scores {100 * scores['accuracy']:.1f}% on dev." in printed(capsys, "report", "run")
    assert "Cannot read the data of run" in words_of("run/report.html")


def test_a_report_imports_no_code_that_the_recipe_names(capsys, monkeypatch):
    Path("trap.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(".")
    variant("custom", name="trap:Method")
    printed(capsys, "report", "custom", "--quick")
    assert "trap:Method" in (words := words_of("custom/report.html")) and "the door is" in words


def quick_report(folder):
    write_quick_report(Run.open(Path(folder)), allow_code=False)
    return Path(folder, "report.html")


def test_the_quick_report_runs_no_model_and_keeps_an_earlier_one():
    for weights in Path("run").glob("*/*.safetensors"):
        weights.unlink()
    page = quick_report("run")
    assert "run simreg report run" in words_of(page) and "the door is" in words_of(page)
    shutil.copy("full.html", page)
    assert quick_report("run").read_bytes() == Path("full.html").read_bytes()


def test_a_quick_report_that_fails_only_warns(capsys):
    Path("run/main/simreg/log.jsonl").write_text("{")
    quick_report("run")
    assert "report was not written" in capsys.readouterr().err
    assert not Path("run/report.html").exists()


def test_recover_reads_a_run_s_own_data(capsys):
    variant("again")
    found, metrics = (
        printed(capsys, "recover", "run", "again", "--json")["models"],
        read_json("run/metrics.json"),
    )
    assert list(found) == ["run/baseline", "run/main", "again/main"]
    for name, scores in (("dev", lambda s: s["dev"]), ("dev conflicting", lambda s: s["dev"]["conflicting"])):
        own = found["run/main"][name]
        assert (own["before"], own["count"]) == (
            scores(metrics["main"])["accuracy"],
            scores(metrics["main"])["count"],
        )
        assert own["baseline"] == scores(metrics["baseline"])["accuracy"]


def test_another_property_never_stands_in_for_the_run_s_own():
    study = study_of()
    study.run.recipe["bias"]["kind"] = "lexical-overlap"
    with pytest.raises(InputError, match="0 rows with overlap"):
        run_probes(study, find_answer(study, choose_focus(study, None)), [], {})


@pytest.mark.parametrize("bias", [{"kind": "weak-model"}, {"kind": "partial-input", "field": "evidence"}])
def test_negation_is_not_probed_in_a_run_against_another_shortcut(bias):
    study = study_of()
    study.run.recipe["bias"] |= bias
    with pytest.raises(InputError, match="this run's shortcut"):
        run_probes(study, find_answer(study, choose_focus(study, None)), [], {})


def test_a_collapsed_run_shows_no_gain():
    variant(
        "fallen",
        {("baseline", CHALLENGE): 0.0, ("main", CHALLENGE): 0.5},
        found=finding(9, 0, 5, at_chance=True),
    )
    page = quick_report("fallen")
    top = words_of(page).partition("Give-away phrases")[0]
    assert "Collapsed:" in top and "+9.0" in top and "Do not ship" in top
    assert 'class="big gain"' not in page.read_text(encoding="utf-8")


def test_a_planted_run_is_judged_where_the_token_lies(capsys):
    assert (
        main(
            [
                "train",
                "recipe.yaml",
                "bias={kind: synthetic}",
                "data.eval=train.csv",
                "train.max_steps=4",
                "output=planted",
            ]
        )
        == 0
    )
    said = printed(capsys, "report", "planted")
    assert "The planted token" in said and "accuracy on dev/anti-biased" in words_of("planted/report.html")
    assert 'class="note"' not in Path("planted/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run -o full.html", "pass --overwrite"),
        ("run -o page.txt", "must end in .html"),
        ("run --plots figures --format pdf", "holds figures already"),
        ("run --plots dev.csv", "is a file"),
        ("run --challenge dve", "no challenge set 'dve'"),
        ("run/main", "not the folder of a run"),
        ("nowhere", "not the folder of a run"),
    ],
)
def test_refusals(capsys, arguments, words):
    assert words in refusal(capsys, "report", *arguments.split())
