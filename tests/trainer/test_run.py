import contextlib
import csv
import json
import shutil

import numpy as np
import pytest
from transformers import pipeline

from simreg.cli.main import main
from simreg.support.settings import Train
from simreg.training.schedule import Schedule, learning_rate_factor
from tests.trainer.small import log_of, read_json, refusal, unseen_fact_checks, write_csv


def test_the_demo_repairs_its_model(tmp_path):
    assert main(["train", "demo", f"output={tmp_path}"]) == 0
    metrics = read_json(tmp_path / "metrics.json")
    assert list(metrics) == ["baseline", "bias", "guide", "main"]
    assert list(metrics["main"]) == ["dev", "dev/biased", "dev/anti-biased"]
    before, after = (metrics[name]["dev/anti-biased"]["accuracy"] for name in ("baseline", "main"))
    assert after >= before + 0.2
    assert metrics["main"]["dev"]["accuracy"] > 0.75
    verdict = read_json(tmp_path / "verdict.json")
    assert (verdict["outcome"], verdict["warnings"]) == ("helped", [])
    assert verdict["interval"][0] < verdict["gain"] == pytest.approx(100 * (after - before))


def test_a_replay_that_differs_stops_the_run(small, monkeypatch, capsys):
    monkeypatch.setattr("simreg.step.device.RandomState.restored", lambda _: contextlib.nullcontext())
    keys = "baseline=false", "method.apply_to=all", "train.token_budget=32", "train.dropout=0.5"
    assert "another result when a chunk was replayed" in refusal(capsys, "train", "small.yaml", *keys)
    assert not (small / "run/main").exists()


def test_the_baseline_gets_the_same_steps_and_rates(finished):
    baseline, model = log_of(finished / "baseline"), log_of(finished / "main")
    assert [line["lr"] for line in baseline] == [line["lr"] for line in model]
    assert {"similarity" in line for line in model} == {True, False}


def test_pipeline_predict_and_evaluate_agree_with_the_run(finished, small, capsys):
    rows = unseen_fact_checks(40)
    classify = pipeline("text-classification", model=str(finished / "main"))
    answers = classify([{"text": row["evidence"], "text_pair": row["claim"]} for row in rows])

    write_csv("unlabelled.csv", [{"claim": row["claim"], "evidence": row["evidence"]} for row in rows])
    assert main(["predict", str(finished / "main"), "unlabelled.csv", "-o", "out.csv"]) == 0
    with open("out.csv", encoding="utf-8-sig") as file:
        written = list(csv.DictReader(file))
    assert [row["prediction"] for row in written] == [answer["label"] for answer in answers]
    scores = [float(row[f"p({row['prediction']})"]) for row in written]
    assert scores == pytest.approx([answer["score"] for answer in answers], abs=1e-5)
    assert "--overwrite" in refusal(capsys, "predict", str(finished / "main"), "dev.csv", "-o", "out.csv")

    assert main(["evaluate", str(finished / "main"), "dev.csv", "--json"]) == 0
    evaluated = json.loads(capsys.readouterr().out)
    accuracy = np.mean([answer["label"] == row["label"] for answer, row in zip(answers, rows, strict=True)])
    assert evaluated["accuracy"] == pytest.approx(accuracy)
    assert evaluated["count"] == 40
    assert read_json(finished / "metrics.json")["main"]["dev"]["accuracy"] == pytest.approx(accuracy)


def test_aligned_and_conflicting_parts_make_up_the_set(finished):
    metrics = read_json(finished / "metrics.json")
    assert metrics["bias"]["dev"]["aligned"]["accuracy"] == 1
    assert metrics["bias"]["dev"]["conflicting"]["accuracy"] == 0
    scores = metrics["main"]["dev"]
    right = sum(scores[part]["accuracy"] * scores[part]["count"] for part in ("aligned", "conflicting"))
    assert right == pytest.approx(scores["accuracy"] * 40)


def test_a_finished_run_is_printed_and_never_overwritten_unasked(finished, small, capsys):
    shutil.copytree(finished, "run")
    weights = small / "run/main/model.safetensors"
    stamp, same = weights.stat().st_mtime_ns, ["train", "small.yaml", "train.max_steps=20", "train.lr=3e-3"]
    assert main(same) == 0
    assert "Accuracy" in capsys.readouterr().out
    assert "method.weight (10.0 there, 3.0 now)" in refusal(capsys, *same, "method.weight=3")
    assert weights.stat().st_mtime_ns == stamp

    assert main([*same, "method.weight=3", "--overwrite"]) == 0
    assert "guide: already trained" in capsys.readouterr().err
    assert weights.read_bytes() != (finished / "main/model.safetensors").read_bytes()


def test_a_run_on_triton_tracks_the_reference(small):
    common = ["train", "small.yaml", "baseline=false", "method.apply_to=all", "train.batch_size=8"]
    assert main([*common, "method.backend=reference", "output=dense"]) == 0
    assert main([*common, "method.backend=triton", "output=fused", "--reuse", "dense"]) == 0
    dense, fused = log_of("dense/main"), log_of("fused/main")
    assert len(fused) == 4
    for expected, found in zip(dense, fused, strict=True):
        assert found["similarity"] == pytest.approx(expected["similarity"], abs=1e-4)
        assert found["cross_entropy"] == pytest.approx(expected["cross_entropy"], abs=1e-4)


def test_toward_raises_the_similarity_and_away_lowers_it(small):
    # The main model starts from other weights than the guide, so that there is room to move both ways.
    common = ["train", "small.yaml", "baseline=false", "method.apply_to=all"]
    common += ["train.max_steps=10", "train.batch_size=96", "train.lr=5e-3", "method.layers=[1]"]
    common += ["bias.train.seed=1", "method.guide.train.seed=1"]
    for direction, sign in (("toward", 1), ("away", -1)):
        assert main([*common, f"method.direction={direction}", f"output={direction}"]) == 0
        log = log_of(f"{direction}/main")
        assert sign * (log[-1]["similarity"][0] - log[0]["similarity"][0]) > 0


def test_each_batch_is_of_one_part_and_an_epoch_has_every_row_once():
    biased = np.random.default_rng(0).random(101) < 0.7
    draws = list(Schedule(np.ones(101, dtype=bool), biased, Train(max_steps=8, batch_size=16))._epoch(0))
    assert all((biased[draw.rows] == draw.regularized).all() for draw in draws)
    assert sorted(np.concatenate([draw.rows for draw in draws])) == list(range(101))


def test_the_rate_warms_up_and_decays():
    rates = [learning_rate_factor(step, 10, 0.2) for step in range(10)]
    assert rates == pytest.approx([1 / 3, 2 / 3, *(n / 8 for n in range(8, 0, -1))])
