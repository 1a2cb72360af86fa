"""Each fault is caused, ends in one line that says what to do, and leaves earlier work intact."""

import hashlib
import json
import os
import resource
import time
from functools import partial
from pathlib import Path

import pytest
import torch

from simreg.cli.main import explain_failure
from tests.scale.runs import BEFORE_MAIN, STEP, Mishap, Run, assert_one_line, die


def fill_disk(room, *_, **__):
    """From here on the system fails each write past `room` bytes, as a full disk would."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))


def log_to_a_full_disk(journal, *_, **__):
    journal._path = Path("/dev/full")


def ask_for_too_much_memory(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


def poison_gradient(regularizer, *_, **__):
    next(regularizer._network.module.parameters()).register_hook(lambda gradient: gradient * torch.nan)


class RunsCode:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


def test_a_full_disk(tmp_path):
    run = Run(tmp_path)
    nearly_full = partial(fill_disk, 20_000)
    for mishap, checkpoints in [
        (Mishap("torch.save", 2, nearly_full), ["step-000000002"]),
        (Mishap("simreg.training.stages.runner._save", 1, nearly_full), ["step-000000004", "step-000000006"]),
        (
            Mishap("simreg.training.journal.Journal.read", 1, log_to_a_full_disk),
            ["step-000000004", "step-000000006"],
        ),
    ]:
        assert_one_line(run.attempt(mishaps=[mishap]), 3, "The disk is full", "same command")
        assert [folder.name for folder in run.checkpoints()] == checkpoints
        assert not list(run.output.rglob("*.part")) and not (run.output / "bias").exists()
    (log,) = run.output.glob("work/*/log.jsonl")
    log.write_text(log.read_text() + '{"step": 7, "lo')
    assert "bias: going on from step 6" in run.finish()
    assert [line["step"] for line in run.log("bias")] == [*range(1, 9)]


def test_a_truncated_checkpoint_gives_way_to_the_one_before(tmp_path):
    run = Run(tmp_path)
    wanted = run.finish_and_rewind(BEFORE_MAIN + 7)
    (newest,) = run.checkpoints()[-1].glob("*.pt")
    os.truncate(newest, 1000)
    output = run.finish()
    assert "step-000000006 is damaged" in output and "main: going on from step 4" in output
    assert run.results() == wanted


def test_a_checkpoint_runs_no_code(tmp_path):
    run = Run(tmp_path)
    run.attempt(mishaps=[Mishap(STEP, 3, die)])
    (file,) = run.checkpoints()[-1].glob("*.pt")
    torch.save({"module": RunsCode(tmp_path / "ran")}, file)
    manifest = {"step": 2, "ranks": 1, "files": {file.name: hashlib.sha256(file.read_bytes()).hexdigest()}}
    file.with_name("manifest.json").write_text(json.dumps(manifest))
    assert_one_line(run.attempt(), 2, "would run code", "mkdir")
    assert not (tmp_path / "ran").exists()


def test_one_rank_runs_out_of_memory_and_a_lower_budget_goes_on(tmp_path):
    run = Run(tmp_path, "deepspeed=zero2", "train.token_budget=24", "train.max_steps=4", ranks=2)
    # Between two backward passes, when this rank has gradients that the other is not waiting for yet.
    mishaps = [
        Mishap(STEP, 8 + 3, partial(_after_a_backward_pass, ask_for_too_much_memory), rank=1),
    ]
    other, failed = run.start(mishaps=mishaps).wait()
    assert_one_line(failed, 3, "Out of memory", "train.token_budget")
    assert_one_line(other, 3, "Another rank has died")
    output = run.finish("train.token_budget=16")
    assert "guide: already trained" in output and "main: going on from step 2" in output


def _after_a_backward_pass(action, *_, **__):
    import deepspeed

    backward = deepspeed.DeepSpeedEngine.backward
    deepspeed.DeepSpeedEngine.backward = lambda *arguments: (backward(*arguments), action())


def _fail_within_a_backward_pass(times, regularizer, *_, **__):
    """At the embeddings, when the layers above have their gradients."""
    failures = iter(range(times))
    next(regularizer._network.module.parameters()).register_hook(
        lambda _: None if next(failures, None) is None else ask_for_too_much_memory()
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_one_process_out_of_memory_stops_keeping_graphs_and_ends_the_same(tmp_path, precision):
    run, whole = (
        Run(tmp_path / name, "train.token_budget=null", f"precision={precision}", "train.epochs=1")
        for name in "ab"
    )
    outcome = run.attempt(
        mishaps=[Mishap(STEP, BEFORE_MAIN // 2 + 3, partial(_fail_within_a_backward_pass, 1))]
    )
    assert outcome.code == 0 and "at step 3, and goes on replaying chunks" in outcome.output, outcome.output
    whole.finish()
    assert run.results() == whole.results()


def test_one_process_out_of_memory_halves_its_chunks_while_it_can(tmp_path):
    run, whole = (Run(tmp_path / name, "train.dropout=0") for name in "ab")
    assert_one_line(
        run.attempt(mishaps=[Mishap(STEP, 1, partial(_fail_within_a_backward_pass, 3))]), 3, "Out of memory"
    )
    outcome = run.attempt(mishaps=[Mishap(STEP, BEFORE_MAIN + 3, partial(_fail_within_a_backward_pass, 2))])
    assert outcome.code == 0 and "goes on with train.token_budget=16" in outcome.output, outcome.output
    whole.finish()
    losses, wanted = ([line["loss"] for line in each.log()] for each in (run, whole))
    assert losses == pytest.approx(wanted, abs=1e-4)


def test_an_unreachable_hub(tmp_path):
    run = Run(tmp_path)
    no_waiting = Mishap("simreg.support.ranks.world.join", 1, _skip_the_waits_between_retries)
    outcome = run.attempt("model=someone/some-model", mishaps=[no_waiting])
    assert_one_line(outcome, 2, "someone/some-model", "network", "give a folder")
    assert not run.output.exists()


def _skip_the_waits_between_retries(*_):
    time.sleep = lambda seconds: None


@pytest.mark.parametrize(
    ("config", "precision", "ranks"),
    [
        ("zero0", "fp32", 1),
        ("zero0", "bf16", 1),
        ("zero2", "fp32", 2),
        ("zero2", "bf16", 1),
        ("zero3", "fp32", 1),
    ],
)
def test_a_non_finite_gradient_stops_before_the_update(tmp_path, config, precision, ranks):
    run = Run(tmp_path, f"deepspeed={config}", f"precision={precision}", ranks=ranks)
    for outcome in run.start(mishaps=[Mishap(STEP, 4, poison_gradient, rank=ranks - 1)]).wait():
        assert_one_line(outcome, 2, "not finite at step 4", "train.lr")
    assert [folder.name for folder in run.checkpoints()] == ["step-000000002"]


@pytest.mark.parametrize("config", ["zero0", "zero1"])
def test_fp16_skips_overflows_until_the_scale_can_go_no_lower(tmp_path, config):
    run = Run(tmp_path, "precision=fp16", f"deepspeed={config}", "train.max_steps=30")
    assert_one_line(run.attempt(mishaps=[Mishap(STEP, 3, poison_gradient)]), 2, "not finite", "bf16")
    (log,) = run.output.glob("work/*/log.jsonl")
    scales = [json.loads(line)["loss_scale"] for line in log.read_text().splitlines()]
    assert scales[0] == 2**12 and scales[-1] <= 2
    weights = torch.load(next(run.checkpoints()[-1].glob("*model_states.pt")), weights_only=False)["module"]
    assert all(tensor.isfinite().all() for tensor in weights.values())


def test_a_diverging_loss(tmp_path):
    assert_one_line(Run(tmp_path).attempt("train.lr=1e30"), 2, "bias model's loss or gradient is not finite")


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        (
            "Error while creating shared memory segment /dev/shm/nccl-x, error: No space left on device",
            "--shm-size",
        ),
        ("Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 7000", "Two ranks are on one GPU"),
        ("socketProgress: Connection closed by remote peer", "may have died"),
    ],
)
def test_nccl_keeps_its_own_words(cause, advice):
    said = explain_failure(
        RuntimeError(f"NCCL error in: NCCLUtils.cpp:94, NCCL version 2.27\nLast error:\n{cause}")
    )
    assert cause in said and advice in said and "disk" not in said
