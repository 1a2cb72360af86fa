"""The trainer's choices for a GPU, run on a CPU that claims to have a GPU's bf16."""

import json
from functools import partial

import pytest
import torch
from safetensors.torch import load_file

from bench.step.update import count_update
from simreg.support.ranks import world
from simreg.training.ds_config import DeepSpeedConfig, default_precision
from tests.scale.one_stage import Case, train_case
from tests.scale.runs import BEFORE_MAIN, Mishap, Run
from tests.scale.test_same_model import assert_tracks_plain_loop
from tests.trainer.small import log_of


def _pretend_bf16(has_it, *_):
    world.gpu_has_bf16 = lambda: has_it


def device_with_bf16(has_it):
    return Mishap("simreg.support.ranks.world.join", 1, partial(_pretend_bf16, has_it))


@pytest.mark.parametrize("began_with_bf16", [True, False])
def test_the_default_precision_is_that_of_the_device_where_the_run_began(tmp_path, began_with_bf16):
    moved = Run(tmp_path, "train.token_budget=1000")
    wanted = moved.finish_and_rewind(BEFORE_MAIN + 4, [device_with_bf16(began_with_bf16)])
    record = json.loads((moved.output / "run.json").read_text())
    assert record["default_precision"] == ("bf16-mixed" if began_with_bf16 else "fp32")
    output = moved.attempt(mishaps=[device_with_bf16(not began_with_bf16)]).output
    assert "guide: already trained" in output and "main: going on from step 2" in output
    assert moved.results() == wanted


@pytest.mark.parametrize(
    ("content", "stated", "wanted"),
    [
        ({"bf16": {"enabled": "auto"}}, None, "bf16-mixed"),
        ({"bf16": {"enabled": True}}, None, "bf16"),
        ({"zero_optimization": {"stage": 2}}, None, "bf16"),
        ({"bf16": {"enabled": "auto"}}, "fp32", "fp32"),
        ({"bf16": {"enabled": False}}, None, "fp32"),
        ({"fp16": {"enabled": True}}, None, "fp16"),
    ],
)
def test_the_recipe_and_the_users_file_come_before_the_default(tmp_path, content, stated, wanted):
    (file := tmp_path / "mine.json").write_text(json.dumps(content))
    assert DeepSpeedConfig.open(str(file), stated, "bf16-mixed").precision == wanted


def test_a_gpu_s_default_update_costs_what_float32_s_does(monkeypatch):
    monkeypatch.setattr(world, "gpu_has_bf16", lambda: True)
    precision = DeepSpeedConfig.open("zero0", None, default_precision(64)).precision
    (reads, operations), (_, in_float32) = (count_update(each, layers=2) for each in (precision, "fp32"))
    assert precision != "fp32" and reads <= 4 and operations <= 1.2 * in_float32


@pytest.mark.parametrize("target", ["representations", "gradients"])
def test_mixed_precision_multiplies_in_bf16_and_tracks_float32(tmp_path, target):
    world.join()
    seen, case = set(), Case(target=target, precision="bf16-mixed")

    def note(module, _, output):
        if isinstance(module, torch.nn.Linear) and torch.is_grad_enabled() and module.training:
            seen.add((module.weight.dtype, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        folder = train_case(case, tmp_path).folder
    assert seen == {(torch.float32, torch.bfloat16)}
    assert_tracks_plain_loop(case, load_file(folder / "model.safetensors"), log_of(folder), tolerance=0.4)
