"""Every command and every method on a pretend GPU, each group in a process of its own, and on a real one."""

import contextlib
import json
import os
import shlex
import shutil
from unittest import mock

import pytest
import torch

from bench import pretend_gpu
from bench.pretend_gpu import H100, T4
from simreg.cli.commands import JOBS
from simreg.cli.main import main
from simreg.methods.base import SHIPPED
from tests.scale.processes import results_of
from tests.trainer.small import fact_checks, log_of, read_json, stories, write_csv, write_small_recipe

SHORT = "train.max_steps=3 train.batch_size=8"
TRAIN = f"train small.yaml model.layers=3 {SHORT}"
MEND = f"mend own/model many.csv --eval dev.csv {SHORT}"
COMMANDS = [
    f"{TRAIN} bias.threshold=0 method.weight=auto output=own",
    f"{MEND} --words not --reduce false-positives positive=REFUTES -o words",
    f"{TRAIN} 'data={{train: claims.csv, eval: claims.csv}}' bias=null method=none "
    "baseline=false output=single",
    f"mend single/model claims.csv --swap red,blue,green,grey,tall,small,old,new --ignore door "
    f"{SHORT} -o edits",
    f"{TRAIN} 'data={{train: {{path: both.csv, columns: {{label: [a, b]}}}}, eval: {{holdout: 0.5}}}}' "
    "'bias={kind: words, words: [not]}' method.target=gradients train.patience=1 output=both",
    "scan own/model dev.csv",
    "evaluate words/model dev.csv --against own/model --words not --to-label disputed.csv",
    "swap own/model dev.csv --words red,blue --ignore say",
    "predict own/model dev.csv",
    "audit train.csv --transformer pretrained --model own/model --sample 20",
    f"compare small.yaml {SHORT} model.layers=3 --methods poe --seeds 0 --reuse own output=compared",
    "report own --quick",
    "probe own/model many.csv --words not --rows 120 --seeds 0 --layers=-1",
    "recover own --rows 40",
    "heatmap own/model own/guide dev.csv",
    "recipes",
    "reweight train.csv",
    "symmetric check dev.csv",
]
NAMED = "'bias={kind: words, words: [not]}'"
METHODS = dict.fromkeys(SHIPPED.keys() - {"auto", "simreg", "one-embedding", "made-rows"}, "") | {
    "group-dro": NAMED,
    "consistency": NAMED,
    "edited-rows": NAMED,
    "made-rows": "bias.kind=lexical-overlap data.train=stories.csv data.eval=others.csv",
    "dfr": f"{NAMED} data.train=many.csv",
    "forgettables": "data.train=many.csv",
    "clean-rows": "method.data=many.csv",
    "'{target: gradients}'": "",
    "'{direction: away}'": "bias.kind=lexical-overlap",
    "'{measure: cka}'": "train.token_budget=64 train.top_layers=1",
}
SHORT_TRAIN = f"train small.yaml {SHORT} bias.threshold=0"
EVERY_METHOD = [f"{SHORT_TRAIN} method=none"] + [
    f"{SHORT_TRAIN} method={name} {keys} output=run{number} --reuse run"
    for number, (name, keys) in enumerate(sorted(METHODS.items()))
    if name != "none"
]
# The precision is each card's default.
CARDS = [pytest.param(H100, "bf16-mixed", id="H100"), pytest.param(T4, "fp32", id="T4")]


def run_on(card, folder, commands, twins=True):
    """The kernels are the same for every command, and far slower than their twins."""
    os.chdir(folder)
    with contextlib.ExitStack() as stack:
        # Drawing has nothing to do with the device.
        stack.enter_context(mock.patch("simreg.report.page.write_quick_report"))
        stack.enter_context(
            mock.patch("kernels.LayerRepository.load", side_effect=AssertionError("Hub kernel"))
        )
        record = stack.enter_context(pretend_gpu.pretending(card, twins))
        for command in commands:
            assert (command() if callable(command) else main(shlex.split(command))) == 0, command
    assert not record.refusals
    return record


@pytest.fixture
def folder(tmp_path):
    write_small_recipe(tmp_path)
    write_csv(tmp_path / "many.csv", fact_checks(400, 2))
    write_csv(tmp_path / "stories.csv", stories(600, 0))
    write_csv(tmp_path / "others.csv", stories(40, 1))
    write_csv(
        tmp_path / "claims.csv",
        [{"text": each["claim"], "label": each["label"]} for each in fact_checks(200, 2)],
    )
    both = [row | {"a": at % 2, "b": row["label"] == "REFUTES"} for at, row in enumerate(fact_checks(100, 2))]
    write_csv(tmp_path / "both.csv", both)
    return tmp_path


def usual_steps(record):
    """Apart from the first batch of each kind, on which a generic step tries what the model allows."""
    steps = [step for each in record.trainings for step in each]
    usual = [step for step in steps if not any("invariance" in place for place in step)]
    assert len(usual) > len(steps) / 2
    return usual


def assert_waits_at_most(record, most):
    assert not [step for step in usual_steps(record) if step.total() > most]


def assert_took_the_cards_step(folder, record, card):
    steps = {each.parents[1]: read_json(each).get("step") for each in folder.rglob("stage.json")}
    generic = {each.name for each, step in steps.items() if step == "generic"}
    assert ("packed" in steps.values()) == (card == H100)
    if card == H100:
        # The network for word overlap, and the model that moves away from it.
        assert generic <= {"bias", "main"} and [*steps.values()].count("packed") > 3 * len(generic)
        # Only there does the model's own forward run, in which Transformers reads the mask.
        places = {place for step in usual_steps(record) for place in step}
        assert not [each for each in places if not (generic and "hooks" in each)]
    assert_waits_at_most(record, 1 if card == H100 else 3)


def test_no_command_is_left_out():
    assert {each.split()[0] for each in COMMANDS} == {
        "symmetric",
        *(each.__name__ for job in JOBS.values() for each in job),
    }


@pytest.mark.parametrize(("card", "precision"), CARDS)
def test_every_command(folder, card, precision):
    (record,) = results_of(run_on, card, folder, COMMANDS)
    assert json.loads((folder / "words/run.json").read_text())["default_precision"] == precision
    assert (torch.bfloat16 in record.products) == bool(record.launches) == (card == H100)
    assert_took_the_cards_step(folder, record, card)


@pytest.mark.parametrize(("card", "precision"), CARDS)
def test_every_method(folder, card, precision):
    (record,) = results_of(run_on, card, folder, EVERY_METHOD)
    assert json.loads((folder / "run/run.json").read_text())["default_precision"] == precision
    assert_took_the_cards_step(folder, record, card)


def stopped_and_resumed():
    command = shlex.split(f"{TRAIN} bias.threshold=0 train.save_steps=1 train.top_layers=1")
    with mock.patch("simreg.training.loop.seed_step", side_effect=[None] * 10 + [KeyboardInterrupt]):
        assert main(command) == 130
    return main(command)


def test_fp16_and_resuming(folder):
    half = f"{TRAIN} bias.threshold=0 precision=fp16 output=half"
    results_of(run_on, H100, folder, [half, stopped_and_resumed])
    assert all("loss_scale" in each for each in log_of(folder / "half/main"))
    assert read_json(folder / "half/main/simreg/stage.json")["step"] == "generic"
    assert [each["step"] for each in log_of(folder / "run/main")] == [1, 2, 3]


def test_one_gpu_never_shards(folder):
    plain = f"train small.yaml {SHORT} bias=null method=none baseline=false"
    commands = [f"{plain} deepspeed={each} output={each}" for each in ("zero0", "zero3", "zero2-offload")]
    (record,) = results_of(run_on, H100, folder, commands)
    zero0, zero3, offloaded = (
        (folder / x / "model/model.safetensors").read_bytes() for x in ("zero0", "zero3", "zero2-offload")
    )
    assert zero0 == zero3 != offloaded
    assert [any(steps) for steps in record.trainings] == [False, False, True]


ON_A_REAL_GPU = {
    "commands": COMMANDS,
    "methods": EVERY_METHOD,
    "resuming": [stopped_and_resumed],
    **{
        keys: [f"{SHORT_TRAIN} {keys}"]
        for keys in (
            "precision=fp32",
            "precision=fp16",
            "precision=bf16",
            "deepspeed=zero1",
            "deepspeed=zero2 method.target=gradients",
            "deepspeed=zero2-offload",
            "deepspeed=zero3",
        )
    },
}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ON_A_REAL_GPU)
def test_on_a_real_gpu(folder, name):
    with contextlib.chdir(folder), pretend_gpu.watching() as record:
        for command in ON_A_REAL_GPU[name]:
            assert (command() if callable(command) else main(shlex.split(command))) == 0, command
    stages = [read_json(file) for file in folder.rglob("main/simreg/stage.json")]
    assert "cuda" in {each["device"] for each in stages}
    if name in ("commands", "methods"):
        assert record.waits
        assert_took_the_cards_step(folder, record, H100)


def test_two_ranks_train_what_one_does(folder):
    command = f"train small.yaml {SHORT} bias.threshold=0 precision=fp32 train.top_layers=1"
    for record in results_of(run_on, H100, folder, [command], "loss", ranks=2):
        assert record.launches["replay"] and record.launches["_attend"]
        assert_waits_at_most(record, 0)
    shutil.move(folder / "run", folder / "two")
    with contextlib.chdir(folder):
        assert main(shlex.split(command)) == 0
    on_two, on_one = ([each["loss"] for each in log_of(folder / name / "main")] for name in ("two", "run"))
    assert on_two == pytest.approx(on_one, rel=1e-3)


def misuse():
    with pretend_gpu.pretending() as record:
        rows = torch.ones(3, requires_grad=True).to("cuda", non_blocking=True)
        assert rows.is_cuda and not record.waits
        for fault in (lambda: rows.detach().numpy(), lambda: rows + torch.ones(3)):
            with pytest.raises((TypeError, RuntimeError), match="device"):
                fault()
        rows.sum().item(), rows[rows > 0], rows.cpu(), torch.tensor([1], device="cuda")
    return record


def test_the_pretend_gpu_refuses_and_counts_as_cuda_would():
    (record,) = results_of(misuse)
    assert (len(record.refusals), record.waits.total()) == (2, 4)
