"""LoRA runs: what they refuse, what they leave, and the steps that they take."""

import json
import signal
from pathlib import Path

import peft
import pytest
import torch
import transformers as tf
from safetensors.torch import load_file
from torch.testing import assert_close

from bench.lora import weights_in_training
from simreg.cli.main import main
from simreg.models.head import output_layer
from simreg.models.lora import blend_adapters
from simreg.models.transformer import TransformerSpec
from simreg.support.settings import Lora
from simreg.verdict.choice import Point, Search
from tests.models.folders import PAIRS, ROWS, logits_by, plain_logits, save_decoder, save_encoder, task_on
from tests.regularizer.textbook import textbook_loss
from tests.scale.runs import STEP, Mishap, Run, die
from tests.trainer.small import fact_checks, log_of, refusal, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
CLASSIFIER = tf.AutoModelForSequenceClassification
RECIPE = {
    "model": "base",
    "lora": {"r": 2},
    "data": {"train": "facts.csv", "eval": "facts.csv"},
    "bias": {"kind": "partial-input", "threshold": 0},
    "method": {"name": "simreg", "weight": 2, "layers": [0, 1, 2]},
    "train": {"max_steps": 3, "batch_size": len(ROWS), "lr": 1e-2, "warmup": 0, "dropout": 0},
    "output": "run",
}


@pytest.fixture
def recipe(here):
    save_decoder(here / "base")
    (here / "recipe.yaml").write_text(json.dumps(RECIPE))
    return "recipe.yaml"


def test_the_last_layer_of_an_adapter_run_is_refitted_and_analysed(recipe, capsys):
    write_csv("train.csv", fact_checks(60, 0))
    write_csv("dev.csv", fact_checks(20, 1))
    data = "data={train: train.csv, eval: dev.csv}"
    assert main(["train", recipe, data, "method.combine={name: afr, holdout: 0.5}"]) == 0
    before, after = (load_file(f"run/{stage}/model.safetensors") for stage in ("features", "main"))
    assert [name for name in after if not after[name].equal(before[name])] == ["score.weight"]
    assert main(["report", "run"]) == 0
    assert "recovery: repaired" in (err := capsys.readouterr().err) and "heat-map: repaired" in err


def trained_at_random(spec, seed):
    torch.manual_seed(seed)
    model = spec.build(None)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.3 * torch.randn_like(parameter)
    return model


def assert_is_blend(folder, start, end, share):
    first, second = (load_file(Path(each, "model.safetensors")) for each in (start, end))
    blend = TransformerSpec.open(str(folder), PAIRS).build(None).state_dict()
    assert_close(dict(blend), {name: (1 - share) * first[name] + share * second[name] for name in first})


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("lora.target_modules=[c_attn, q_proj]", "has no module 'q_proj'"),
        ("lora.target_modules=.*query", "whose layers are c_attn"),
        ("lora.target_modules=(", "lora does not fit"),
        ("lora.target_modules=[ln_1]", "lora does not fit"),
        ("lora.modules_to_save=[pooler]", "has no module 'pooler'"),
        ("lora.init_lora_weights=pissa", "init_lora_weights"),
        ("lora.alpha=4", "lora_alpha"),
        ("model={layers: 1}", "pretrained"),
    ],
)
def test_wrong_settings_are_refused_before_training(setting, cause, recipe, capsys):
    assert cause in refusal(capsys, "train", recipe, setting)
    assert not Path("run").exists()


def test_only_the_runs_own_model_gets_an_adapter(tmp_path):
    save_decoder(tmp_path / "base")
    save_encoder(tmp_path / "other", tf.AutoModel)
    plain, task = (task_on(tmp_path / "base", lora=lora) for lora in (None, Lora(target_modules=["c_attn"])))
    assert task.spec(str(tmp_path / "base")).identity() == task.model.identity() != plain.model.identity()
    assert all(each.requires_grad for each in task.spec(str(tmp_path / "other")).build(None).parameters())


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {"bias": "all"}),
        ("roberta", {"target_modules": "all-linear", "use_dora": True}),
        ("deberta-v2", {"modules_to_save": ["word_embeddings"]}),
    ],
)
def test_a_stage_comes_back_merged_as_an_adapter_and_refitted(family, settings, tmp_path, capsys):
    """The base has no pooler, so the adapter has to hold the one that it trained with."""
    save_encoder(tmp_path / "base", tf.AutoModelForMaskedLM, family)
    spec, first, second = (
        task_on(tmp_path / "base", lora=Lora(r=2, **settings)).model,
        tmp_path / "a",
        tmp_path / "b",
    )
    model = trained_at_random(spec, 1)
    spec.save(model, model.state_dict(), first)
    expected, loaded = logits_by(spec, model=model), spec.build(None, first)
    for logits in (
        logits_by(spec, model=loaded),
        plain_logits(CLASSIFIER.from_pretrained(first), first),
        plain_logits(peft.AutoPeftModelForSequenceClassification.from_pretrained(first / "adapter"), first),
    ):
        assert_close(logits, expected, atol=1e-4, rtol=0)

    output_layer(loaded, 2).bias.data += 1
    spec.save(loaded, loaded.state_dict(), second)
    for folder in (second, second / "adapter"):
        opened = TransformerSpec.open(str(folder), PAIRS)
        assert opened.labels == spec.labels
        assert_close(logits_by(opened), expected + 1, atol=1e-4, rtol=0)
    assert "warning" not in capsys.readouterr().err


def test_a_start_with_no_adapter_becomes_the_base(tmp_path):
    save_decoder(tmp_path / "base")
    spec = task_on(tmp_path / "base", lora=Lora(r=2)).model
    whole = trained_at_random(spec.with_lora(None), 1)
    spec.save(whole, whole.state_dict(), tmp_path / "start")
    model = spec.build(None, tmp_path / "start")
    assert_close(logits_by(spec, model=model), logits_by(spec, model=whole))
    model.base_model.model.transformer.h[0].attn.c_attn.lora_B.default.weight.data += 1
    spec.save(model, model.state_dict(), tmp_path / "end")
    again = spec.build(None, tmp_path / "end")
    assert_close(logits_by(spec, model=again), logits_by(spec, model=model), atol=1e-4, rtol=0)

    blend_adapters(spec.build(None, tmp_path / "start"), tmp_path / "end/adapter", 0.3, tmp_path / "blend")
    assert_is_blend(tmp_path / "blend", tmp_path / "start", tmp_path / "end", 0.3)


@pytest.mark.parametrize(
    "settings",
    [{"target_modules": ["c_attn", "wte"]}, {"use_rslora": True, "rank_pattern": {"h.0.attn.c_attn": 3}}],
)
def test_a_blend_of_adapters_is_the_blend_of_their_models(settings, tmp_path):
    save_decoder(tmp_path / "base")
    spec = task_on(tmp_path / "base", lora=Lora(r=2, **settings)).model
    for seed in (1, 2):
        spec.save(model := trained_at_random(spec, seed), model.state_dict(), tmp_path / str(seed))
    blend_adapters(spec.build(None, tmp_path / "1"), tmp_path / "2/adapter", 0.3, tmp_path / "blend")
    assert_is_blend(tmp_path / "blend", tmp_path / "1", tmp_path / "2", 0.3)


def test_the_other_commands_take_a_lora_run(recipe, monkeypatch, capsys):
    # Which share fits is a matter of chance after three steps.
    monkeypatch.setattr("simreg.methods.contest.contest.search", lambda *_: Search(Point(0.5), [Point(0.5)]))
    assert main(["train", recipe, "max_loss=0"]) == 0
    # A published adapter names no local folder.
    settings = Path("run/main/adapter/adapter_config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"base_model_name_or_path": "base"}))
    for folder in ("run/main", "run/main/adapter"):
        assert_is_blend(folder, "run/baseline", "run/unblended", 0.5)

    assert main(["train", recipe, "method.name=subtract", "output=less", "--reuse", "run"]) == 0
    capsys.readouterr()
    assert main(["evaluate", "less/main", "facts.csv", "--json"]) == 0
    metrics = json.loads(Path("less/metrics.json").read_text())
    assert json.loads(capsys.readouterr().out)["accuracy"] == metrics["main"]["dev"]["accuracy"]
    assert main(["heatmap", "run/main", "run/guide/adapter", "facts.csv"]) == 0


def textbook_run(target, guide_folder):
    """The merged weights and each step's loss. Every batch is the whole training set."""
    task, guide = task_on("base", lora=Lora(r=2)), CLASSIFIER.from_pretrained(guide_folder)
    torch.manual_seed(0)
    model = task.model.build(0.0)
    model.enable_input_require_grads()
    if target == "gradients":
        output_layer(model, 2).weight.data.copy_(guide.score.weight)
    batch = task.model.collator(PAIRS)(torch.arange(len(ROWS)).numpy()) | {
        "labels": torch.from_numpy(task.gold)
    }
    optimizer, losses = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad]), []
    for step in range(3):
        optimizer.zero_grad()
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - step / 3)
        loss = textbook_loss(model, guide, batch, [0, 1, 2], target, weight=2)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
        optimizer.step()
        losses.append(loss.item())
    return model.merge_and_unload().state_dict(), losses


@pytest.mark.parametrize(
    ("target", "config", "ranks"),
    [
        ("gradients", "zero0", 1),
        ("representations", "zero3", 2),
        ("gradients", "zero2", 2),
    ],
)
def test_a_run_takes_the_textbooks_steps(target, config, ranks, recipe, here):
    run = Run(here / "launch", ranks=ranks)
    paths = [
        f"{key}={here / name}"
        for key, name in (
            ("model", "base"),
            ("data.train", "facts.csv"),
            ("data.eval", "facts.csv"),
            ("output", "run"),
        )
    ]
    run.arguments = [str(here / recipe), *paths, "baseline=false", "train.token_budget=200"]
    run.finish(f"method.target={target}", "method.apply_to=all", f"deepspeed={config}")
    weights, losses = textbook_run(target, "run/guide")
    assert [line["loss"] for line in log_of("run/main")] == pytest.approx(losses, abs=2e-4)
    assert_close(load_file("run/main/model.safetensors"), dict(weights), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("config", "precision"), [("zero0", "fp32"), ("zero3", "bf16")])
def test_a_killed_run_ends_with_the_same_bits(config, precision, tmp_path):
    base = save_decoder(tmp_path / "base")
    settings = [
        f"model={tmp_path / 'base'}",
        "lora={r: 2, lora_dropout: 0.1}",
        f"deepspeed={config}",
        f"precision={precision}",
        "train.token_budget=512",
        "train.max_steps=4",
        "bias.train.max_steps=1",
        "method.guide.train.max_steps=1",
    ]
    killed, whole = (Run(tmp_path / name, *settings) for name in ("killed", "whole"))
    assert killed.attempt(mishaps=[Mishap(STEP, 2 + 4, die)]).code == -signal.SIGKILL
    stored = torch.load(next(killed.checkpoints()[-1].glob("*model_states.pt")), weights_only=False)["module"]
    assert stored and all(".default" in name or name.endswith("score.weight") for name in stored)
    assert "main: going on from step 2" in killed.finish()
    whole.finish()
    assert killed.results() == whole.results()
    # Whatever the precision of training, the frozen weights are saved as they came.
    assert load_file(whole.output / "main/model.safetensors")["transformer.wte.weight"].equal(
        base.transformer.wte.weight
    )


def test_the_model_and_its_guide_hold_one_base_even_after_rounding(recipe):
    shared = weights_in_training([recipe, "baseline=false", "precision=bf16", "train.max_steps=1"])
    assert 1 < shared["main"].held / shared["main"].plain < 1.05
