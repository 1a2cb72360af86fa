"""With dropout on, a run that is killed or stopped and started again ends with the same bits."""

import os
import signal
from functools import partial

import pytest

from tests.scale.runs import BEFORE_MAIN, STEP, Mishap, Run, assert_one_line, die, die_writing

MAIN_STEP_6 = BEFORE_MAIN + 6


def send(number, *_, **__):
    os.kill(os.getpid(), number)


def uninterrupted(folder, *overrides, ranks=1):
    run = Run(folder / "uninterrupted", *overrides, ranks=ranks)
    run.finish()
    return run.results()


def test_kills_at_every_kind_of_point(tmp_path):
    settings = ("method.target=gradients", "method.weight=auto")
    run = Run(tmp_path / "killed", *settings)
    for mishap, going_on in [
        (Mishap("torch.save", 2, die_writing), ""),
        (Mishap("simreg.training.stages.runner._save", 1, die), "bias: going on from step 2"),
        (Mishap("simreg.training.stages.trained.Trained._keep", 1, die), "bias: going on from step 6"),
        (Mishap(STEP, 8 + 8, die), "bias: already trained"),
        (Mishap("simreg.runs.folder.RunFolder.finish", 1, die), "main: going on from step 6"),
    ]:
        outcome = run.attempt(mishaps=[mishap])
        assert outcome.code == -signal.SIGKILL and going_on in outcome.output, outcome.output
        assert len(run.checkpoints()) <= 2 and not (run.output / "metrics.json").exists()
    assert "main: already trained" in run.finish()
    assert run.results() == uninterrupted(tmp_path, *settings)


@pytest.mark.parametrize(
    ("config", "precision"), [("zero0", "fp16"), ("zero2-offload", "fp16"), ("zero3", "bf16")]
)
def test_master_weights_and_the_loss_scale_come_back(tmp_path, config, precision):
    run = Run(tmp_path, f"deepspeed={config}", f"precision={precision}", "train.token_budget=1000")
    wanted = run.finish_and_rewind(MAIN_STEP_6)
    assert "main: going on from step 4" in run.finish()
    assert run.results() == wanted


def test_two_ranks_survive_a_dead_rank_and_a_signal_to_one(tmp_path):
    run = Run(tmp_path / "killed", "deepspeed=zero2", ranks=2)
    survivor = run.attempt(mishaps=[Mishap("torch.save", 2, die_writing, rank=1)])
    assert_one_line(survivor, 3, "Another rank has died", "same command")

    for outcome in run.start(mishaps=[Mishap(STEP, 6 + 8 + 5, partial(send, signal.SIGTERM), rank=1)]).wait():
        assert_one_line(outcome, 130, "saved main at step 5")

    run.ranks = 1
    assert_one_line(run.attempt(), 2, "saved by 2 ranks and this run has 1")
    run.ranks = 2
    assert "main: going on from step 5" in run.finish()
    assert run.results() == uninterrupted(tmp_path, "deepspeed=zero2", ranks=2)


def test_without_zero_the_number_of_ranks_may_change(tmp_path):
    run = Run(tmp_path)
    run.attempt(mishaps=[Mishap(STEP, MAIN_STEP_6, die)])
    run.ranks = 2
    assert "main: going on from step 4" in run.finish()
    assert [line["step"] for line in run.log()] == [*range(1, 9)]


def test_signals_save_and_exit(tmp_path):
    run = Run(tmp_path / "stopped")
    interrupt, terminate = partial(send, signal.SIGINT), partial(send, signal.SIGTERM)
    for mishaps, message in [
        # A second signal, during the save, does not cut it short.
        ([Mishap(STEP, 1, interrupt), Mishap("torch.save", 1, terminate)], "saved bias at step 1"),
        ([Mishap("simreg.training.stages.runner._save", 1, terminate)], "bias is finished and saved"),
        ([Mishap("simreg.training.stages.trained.predict_logits", 1, terminate)], "finished stages are kept"),
        ([Mishap(STEP, 8 + 3, terminate)], "saved main at step 3"),
    ]:
        assert_one_line(run.attempt(mishaps=mishaps), 130, "stopped", message)
    assert "main: going on from step 3" in run.finish()
    assert run.results() == uninterrupted(tmp_path)
