"""The trainer's choices for a GPU, with stand-ins for what the device reports."""

import atexit
import json
from functools import partial

import pytest
import torch
import torch.distributed as dist

from simreg.ranks import world
from simreg.training.ds_config import DeepSpeedConfig
from tests.scale.runs import BEFORE_MAIN, STEP, Mishap, Run, die


def _pretend_bf16(has_it, *_):
    world.gpu_has_bf16 = lambda: has_it


def device_with_bf16(has_it):
    return Mishap("simreg.ranks.world.join", 1, partial(_pretend_bf16, has_it))


@pytest.mark.parametrize(("began_with_bf16", "precision"), [(True, "bf16"), (False, "fp32")])
def test_the_default_precision_is_that_of_the_device_where_the_run_began(
    tmp_path, began_with_bf16, precision
):
    moved, stated = Run(tmp_path / "moved"), Run(tmp_path / "stated", f"precision={precision}")
    moved.attempt(mishaps=[device_with_bf16(began_with_bf16), Mishap(STEP, BEFORE_MAIN + 4, die)])
    if not began_with_bf16:
        # As a folder of format 1 has it.
        record = json.loads((moved.output / "run.json").read_text())
        del record["default_precision"]
        (moved.output / "run.json").write_text(json.dumps(record))
    output = moved.attempt(mishaps=[device_with_bf16(not began_with_bf16)]).output
    assert "guide: already trained" in output and "main: going on from step 2" in output
    stated.finish()
    assert moved.results() == stated.results()


@pytest.mark.parametrize(
    ("content", "stated", "wanted"),
    [
        ({"bf16": {"enabled": "auto"}}, None, "bf16"),
        ({"bf16": {"enabled": "auto"}}, "fp32", "fp32"),
        ({"bf16": {"enabled": False}}, None, "fp32"),
        ({"fp16": {"enabled": True}}, None, "fp16"),
    ],
)
def test_the_recipe_and_the_users_file_come_before_the_default(tmp_path, content, stated, wanted):
    (file := tmp_path / "mine.json").write_text(json.dumps(content))
    assert DeepSpeedConfig.open(str(file), stated, "bf16").precision == wanted


@pytest.mark.parametrize(("major", "has_it"), [(7, False), (9, True)])
def test_emulated_bf16_does_not_count(monkeypatch, major, has_it):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: type("GPU", (), {"major": major}))
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    assert world.gpu_has_bf16() == has_it


@pytest.mark.parametrize(
    ("backend", "at_exit"), [("nccl", "_abort_process_group"), ("gloo", "destroy_process_group")]
)
def test_a_rank_that_fails_under_nccl_does_not_wait_for_the_others(monkeypatch, backend, at_exit):
    handlers = {dist.destroy_process_group}
    monkeypatch.setattr(atexit, "register", handlers.add)
    monkeypatch.setattr(atexit, "unregister", handlers.discard)
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "get_world_size", lambda: 2)
    monkeypatch.setattr(dist, "get_backend", lambda: backend)
    with pytest.raises(ZeroDivisionError), world.joined():
        raise ZeroDivisionError
    assert [handler.__name__ for handler in handlers] == [at_exit]
