"""What a run records, and who may write to its folder."""

import json
import os
import sys
from functools import partial
from importlib.metadata import version
from types import SimpleNamespace
from unittest import mock

import pytest

from simreg.errors import InputError
from simreg.runs.folder import RunFolder, own_files
from simreg.runs.recipes.load import load_recipe
from simreg.support.storage.layout import FORMAT
from tests.scale.runs import STEP, Mishap, Run, assert_one_line, die


def claim(run):
    with RunFolder(run.output) as folder:
        return claim_in(folder, run)


def claim_in(folder, run):
    record = {
        "inputs": {},
        "filled": None,
        "revisions": {},
        "adopted": {},
        "default_precision": "fp32",
        "began_alone": False,
    }
    return folder.claim(own_files(run.output), load_recipe(run.arguments[0]), record, False, None)


def test_a_changed_recipe_or_file_says_what_differs_and_destroys_nothing(tmp_path):
    run = Run(tmp_path)
    run.attempt(mishaps=[Mishap(STEP, 12, die)])
    before = run.files()
    assert_one_line(run.attempt("method.weight=3"), 2, "method.weight (2.0 there, 3.0 now)", "--overwrite")
    run.data.write_text(run.data.read_text().replace("w1 ", "w2 "))
    assert_one_line(run.attempt(), 2, "the content of data.train")
    assert run.files() == before


def test_a_finished_run_is_printed_again_and_overwriting_keeps_unchanged_stages(tmp_path):
    run = Run(tmp_path, "train.max_steps=2")
    run.finish()
    (run.output / "notes.html").write_text("mine")
    before = run.files()
    assert "has finished already" in run.finish("train.save_steps=7") and run.files() == before
    assert "guide: already trained" in run.finish("method.weight=3", "--overwrite")
    changed = {name for name, digest in before.items() if run.files().get(name) != digest}
    assert "model/model.safetensors" in changed and not {"guide/model.safetensors", "notes.html"} & changed


def test_two_runs_cannot_share_a_folder(tmp_path):
    run = Run(tmp_path, ranks=2)
    with RunFolder(run.output) as folder:
        claim_in(folder, run)
        for outcome in run.start().wait():
            assert_one_line(outcome, 2, "Another run is using")
    assert claim(run) is False


def test_a_strangers_folder_and_a_later_format_are_refused(tmp_path):
    run = Run(tmp_path)
    run.output.mkdir()
    (run.output / "thesis.tex").touch()
    with pytest.raises(InputError, match="not a run's folder"):
        claim(run)
    (run.output / "run.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match=f"format {FORMAT + 1}"):
        claim(run)


def enter(folder, *_, **__):
    os.chdir(folder)


def test_ranks_that_do_not_share_the_folder_are_told(tmp_path):
    run = Run(tmp_path, "output=run", ranks=2)
    places = [tmp_path / "one machine", tmp_path / "another"]
    for place in places:
        place.mkdir()
    mishaps = [
        Mishap("simreg.support.ranks.world.join", 1, partial(enter, place), rank)
        for rank, place in enumerate(places)
    ]
    for outcome in run.start(mishaps=mishaps).wait():
        assert_one_line(outcome, 2, "file system that all of them share")


def use_a_stand_in_for_wandb(record, *_, **__):
    def note(*event):
        with record.open("a") as file:
            file.write(json.dumps(event) + "\n")

    sys.modules["wandb"] = SimpleNamespace(
        __spec__=mock.sentinel.spec,
        run=SimpleNamespace(),
        init=lambda project, **_: note("init", project),
        log=lambda data, step, commit: note("log", step, data),
        finish=lambda: note("finish", sys.modules["wandb"].run.name),
    )


def test_the_record_the_log_and_the_monitors(tmp_path):
    config = {"csv_monitor": {"enabled": True}, "wandb": {"enabled": True, "project": "mine"}}
    (tmp_path / "monitored.json").write_text(json.dumps(config))
    run = Run(tmp_path, f"deepspeed={tmp_path / 'monitored.json'}")
    stand_in = Mishap(
        "simreg.support.ranks.world.join", 1, partial(use_a_stand_in_for_wandb, tmp_path / "wandb")
    )
    assert run.attempt(mishaps=[stand_in]).code == 0

    record = json.loads((run.output / "run.json").read_text())
    assert record["format"] == FORMAT and record["versions"]["deepspeed"] == version("deepspeed")
    assert record["recipe"]["method"]["measure"] == "coscor"
    assert record["inputs"]["data.train"] == record["inputs"]["data.eval.dev"]

    log = run.log()
    assert all(line["tokens_per_second"] > 0 and line["peak_memory_bytes"] > 2**20 for line in log)
    regularized = [line for line in log if "similarity" in line]
    for line in regularized:
        assert line["loss"] == pytest.approx(line["cross_entropy"] - 2 * sum(line["similarity"]), abs=1e-5)
    table = (run.output / "csv_monitor/main_similarity_1_1.csv").read_text().split()
    assert table[1:] == [f"{line['step']},{line['similarity'][1]}" for line in regularized] != []

    events = [json.loads(line) for line in (tmp_path / "wandb").read_text().splitlines()]
    assert [event[1] for event in events if event[0] == "finish"] == ["run/bias", "run/guide", "run/main"]
    of_main = events[max(i for i, event in enumerate(events) if event == ["init", "mine"]) + 1 : -1]
    steps = [step for _, step, _ in of_main]
    assert steps == sorted(steps), "Weights & Biases drops a point whose step is lower than the last"
    assert ["log", 8, {"main/cross_entropy": log[7]["cross_entropy"]}] in of_main


def keep_the_logs_here(folder, *_, **__):
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", MLFLOW_DISABLE_TELEMETRY="true")
    os.environ.update(MLFLOW_TRACKING_URI=(folder / "mlflow").as_uri(), MLFLOW_ALLOW_FILE_STORE="true")
    os.environ.update({f"WANDB_{kind}DIR": str(folder) for kind in ("", "CACHE_", "CONFIG_", "DATA_")})


def test_report_to(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = Run(tmp_path, "train.max_steps=3", "method=none", "bias=null", "train.eval_steps=2", ranks=2)
    here = [
        Mishap("simreg.support.ranks.world.join", 1, partial(keep_the_logs_here, tmp_path), rank)
        for rank in (0, 1)
    ]
    assert run.attempt("output=" + str(tmp_path / "quiet"), mishaps=here).code == 0
    assert not [each for name in ("wandb", "mlflow", "tensorboard") for each in tmp_path.rglob(name)]

    outcome = run.attempt("report_to=[tensorboard, wandb, mlflow]", mishaps=here)
    assert outcome.code == 0, outcome.output
    expected = pytest.approx([line["cross_entropy"] for line in run.log()])
    points = reader.EventAccumulator(str(run.output / "tensorboard")).Reload().Scalars("main/cross_entropy")
    assert [point.value for point in points] == expected
    (history,) = tmp_path.glob("mlflow/*/*/metrics/main/cross_entropy")
    assert [float(line.split()[1]) for line in history.read_text().splitlines()] == expected
    (store,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert all(repr(line["cross_entropy"]).encode() in store.read_bytes() for line in run.log())
    assert b"main/validation_score" in store.read_bytes()
    assert "has finished already" in run.finish()
