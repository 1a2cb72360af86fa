"""The trainer's loop on the packed step, which reads its checks late on a GPU."""

import json
from functools import partial

import pytest
import torch
from safetensors.torch import load_file

from bench import pretend_gpu
from simreg.step.packed.runner import Runner
from simreg.support.ranks import world
from tests.scale.one_stage import Case, train_case, train_cases
from tests.scale.processes import results_of
from tests.scale.runs import BEFORE_MAIN, STEP, Mishap, Run, assert_one_line, die
from tests.scale.test_same_model import assert_tracks_plain_loop
from tests.trainer.small import log_of, read_json

PACKED = {"step": "packed"}


def step_of(run, stage="main"):
    return read_json(run.output / stage / "simreg/stage.json")["step"]


def on_the_pretend_gpu(cases, folder):
    with pretend_gpu.pretending(twins=True) as record:
        found = train_cases(cases, folder)
    assert record.launches["replay"] and not record.refusals
    return found


@pytest.mark.parametrize("ranks", [1, 2])
def test_replayed_steps_train_what_a_plain_loop_does(tmp_path, ranks):
    cases = {
        f"{config} {target}": Case(config, target, PACKED, "fp32")
        for config in ("zero0", "zero1", "zero2")[: 1 + 2 * (ranks > 1)]
        for target in ("representations", "gradients")
    }
    cases["a rank without rows"] = Case(train=PACKED | {"batch_size": 1}, precision="fp32")
    for name, (weights, log) in results_of(on_the_pretend_gpu, cases, tmp_path, ranks=ranks)[0].items():
        assert_tracks_plain_loop(cases[name], weights, log)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_cpu_runs_the_twins(tmp_path, precision):
    world.join()
    folder = train_case(case := Case(target="gradients", train=PACKED, precision=precision), tmp_path).folder
    assert read_json(folder / "simreg/stage.json")["step"] == "packed"
    loose = {"tolerance": 0.4} if precision == "bf16" else {}
    assert_tracks_plain_loop(case, load_file(folder / "model.safetensors"), log_of(folder), **loose)


def test_a_killed_run_resumes_to_the_same_bits(tmp_path):
    whole, killed = (Run(tmp_path / name, "method.target=gradients", on_gpu=True) for name in "ab")
    whole.finish()
    assert killed.attempt(mishaps=[Mishap(STEP, BEFORE_MAIN + 6, die)]).code < 0
    assert "main: going on from step 4" in killed.finish()
    assert killed.results() == whole.results() and step_of(killed) == "packed"


def spoil_a_weight(regularizer, *_):
    regularizer._network.module.classifier.weight.data.fill_(torch.nan)


def test_weights_that_a_late_check_rejects_are_never_saved(tmp_path):
    run = Run(tmp_path, "train.save_steps=3", on_gpu=True)
    assert_one_line(run.attempt(mishaps=[Mishap(STEP, 5, spoil_a_weight)]), 2, "not finite at step 5")
    assert [folder.name for folder in run.checkpoints()] == ["step-000000003"]
    (log,) = run.output.glob("work/*/log.jsonl")
    assert [json.loads(line)["step"] for line in log.read_text().splitlines()] == [1, 2, 3, 4]


def wait_from_the_start(steps, *_):
    steps.regularizer._reads_late = False


def test_cka_goes_back_where_it_needed_float64(tmp_path):
    keys = "method.measure=cka", "method.target=gradients", "train.max_steps=2", "method.layers=[0]"
    keys += "bias.train.step=generic", "method.guide.train.step=generic"
    late, careful = (Run(tmp_path / name, *keys, on_gpu="kernels") for name in "ab")
    assert "CKA needs float64" in late.finish()
    outcome = careful.attempt(mishaps=[Mishap("simreg.training.loop._Steps.prepare", 3, wait_from_the_start)])
    assert outcome.code == 0 and "float64" not in outcome.output
    assert late.results() == careful.results()


def out_of_memory(times, *_):
    run, failures = Runner._run, iter(range(times))

    def failing(*arguments):
        if next(failures, None) is not None:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run(*arguments)

    Runner._run = failing


def test_out_of_memory_it_recomputes_and_then_takes_the_generic_step(tmp_path):
    whole, once, twice = (Run(tmp_path / name, "train.token_budget=null", on_gpu=True) for name in "abc")
    whole.finish()
    outputs = [
        run.attempt(mishaps=[Mishap(STEP, BEFORE_MAIN + 3, partial(out_of_memory, times))]).output
        for times, run in enumerate((once, twice), 1)
    ]
    assert "recomputing each layer" in outputs[0] and once.results() == whole.results()
    assert "with the generic step" in outputs[1] and step_of(twice) == "generic"


def guides_places(regularizer, *_):
    (term,), (guide,) = regularizer._terms, (each for _, each in regularizer._choice.runner._guides)
    assert not any(each.is_cuda for each in term.guide.network.module.parameters())
    assert {each.value.dtype for layer in guide.weights.layers for each in layer.matrices} == {torch.bfloat16}
    print("the guide has left")


def test_the_guide_keeps_only_its_bf16_copy_on_the_device(tmp_path):
    outcome = Run(tmp_path, on_gpu=True).attempt(mishaps=[Mishap(STEP, BEFORE_MAIN + 1, guides_places)])
    assert outcome.code == 0 and "the guide has left" in outcome.output, outcome.output


@pytest.mark.parametrize("key", ["deepspeed=zero3", "precision=fp16"])
def test_what_cannot_be_packed_is_refused_before_any_training(tmp_path, key):
    run = Run(tmp_path, "train.step=packed", key)
    assert_one_line(run.attempt(), 2, "The packed step cannot run", "Set step to auto")
    assert not run.output.exists()
