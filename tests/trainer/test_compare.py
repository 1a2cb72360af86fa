import csv
import statistics

import pytest
from scipy import stats

from simreg.cli.main import main
from simreg.runs.pipeline.grid import Setting
from simreg.runs.pipeline.summary import recommendation, summarize
from simreg.training.stages import runner as stages
from tests.trainer.small import read_json, refusal
from tests.verdict.findings import finding, verdict_of


@pytest.mark.drawn
def test_a_sweep_trains_each_shared_stage_once_and_writes_its_files(small, monkeypatch, capsys):
    trained, fit = [], stages.fit
    monkeypatch.setattr(
        stages, "fit", lambda model, job, keep: trained.append(job.name) or fit(model, job, keep)
    )
    command = ["compare", "small.yaml", "bias.threshold=0", "--methods", "simreg,poe", "--seeds", "0,1"]
    assert main([*command, "--sweep", "method.weight=auto,10"]) == 0
    assert sorted(trained) == ["baseline"] * 2 + ["bias"] * 2 + ["guide"] * 2 + ["main"] * 6
    assert "±" in capsys.readouterr().out

    with open("run/comparison.csv", encoding="utf-8-sig") as file:
        row = next(row for row in csv.DictReader(file) if (row["setting"], row["set"]) == ("poe", "dev"))
    seeds = [100 * read_json(f"run/poe/seed-{n}/metrics.json")["main"]["dev"]["accuracy"] for n in (0, 1)]
    assert float(row["mean"]) == pytest.approx(statistics.mean(seeds), abs=1e-3)
    assert float(row["deviation"]) == pytest.approx(statistics.stdev(seeds), abs=1e-3)
    assert "| simreg weight=auto |" in (small / "run/comparison.md").read_text()
    assert read_json("run/poe/seed-0/verdict.json")["outcome"] == "collapsed"
    assert "| poe | collapsed |" in (small / "run/comparison.md").read_text()
    assert (small / "run/trade-off.png").read_bytes().startswith(b"\x89PNG")


def rows_for(**settings):
    """Each setting has (overall, conflicting, challenge) for each seed."""

    def scores(overall, conflicting, challenge):
        return {
            "dev": {"accuracy": overall, "conflicting": {"accuracy": conflicting}},
            "x": {"accuracy": challenge},
        }

    baselines = [(0.80, 0.50, 0.5), (0.82, 0.55, 0.5), (0.81, 0.45, 0.5)]
    results = [
        [
            {"baseline": scores(*baseline), "main": scores(*own)}
            for baseline, own in zip(baselines, seeds, strict=True)
        ]
        for seeds in settings.values()
    ]
    return summarize([Setting(name, {}, []) for name in settings], results, "dev")


def test_the_interval_is_paired_by_seed():
    cell = rows_for(a=[(0.8, 0.53, 0), (0.8, 0.59, 0), (0.8, 0.47, 0)])[-1].cells["dev conflicting"]
    low, high = stats.ttest_rel([53, 59, 47], [50, 55, 45]).confidence_interval()
    assert (cell.gain - cell.margin, cell.gain + cell.margin) == pytest.approx((low, high))


def test_the_recommendation_is_the_best_of_those_that_helped_on_the_development_set():
    # Gain, net gain and cost. The worse model gains most.
    settings = {"worse": (40, 0, 1), "costly": (30, 25, 10), "sound": (9, 8, 1), "cheap": (5, 4, 0.1)}
    verdicts = {name: verdict_of(finding(*figures)) for name, figures in settings.items()}
    for limit, wanted in ((0, "keep the baseline"), (0.5, ": cheap."), (None, ": sound."), (20, ": costly.")):
        assert wanted in recommendation(verdicts, "dev", limit)
    assert "No recommendation" in recommendation(
        {"a": verdict_of(finding(30, 30, 0, hard_rows="dev"))}, "dev"
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--sweep", "method.weight=1,-1"], "method.weight"),
        (["--sweep", "method.layers=[1],[9]"], "method.layers"),
        (["--sweep", "method.gamma=1,2"], "None of the compared methods"),
        (["--seeds", "0,0"], "each once"),
        (["--dev", "dve"], "Did you mean 'dev'"),
    ],
)
def test_every_setting_is_checked_before_the_first_is_trained(small, capsys, arguments, expected):
    assert expected in refusal(capsys, "compare", "small.yaml", *arguments)
    assert not (small / "run").exists()
