"""Each saving against the model as it is, in float64; and the models for which it must step aside."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from simreg import Regularizer
from simreg.models.dropout import dropout
from simreg.models.fast_paths import FastPaths
from simreg.models.transformer import TransformerSpec
from simreg.models.used_rows import UsedRows, only_looks_up_tokens
from simreg.support.ranks import world
from tests.regularizer.families import batch_with_end_tokens, build_family
from tests.regularizer.textbook import gradient_of, relative_error, taken_gradient, textbook_loss
from tests.scale.one_stage import Case, train_case


def inputs_of(batch):
    return {name: each for name, each in batch.items() if name != "labels"}


def assert_plain_gradient(model, guide, target="representations", layers=(1, 2), tokens="all"):
    batch = batch_with_end_tokens()
    own, other = (FastPaths(each, inputs_of(batch)) for each in (model, guide))
    read = (layers, target == "gradients", tokens)
    with own.applied(*read), other.applied(*read):
        Regularizer(
            model, guide, list(layers), target, tokens=tokens, token_budget=40, copy_head=False
        ).backward(batch)
    got = taken_gradient(model)
    wanted = gradient_of(textbook_loss(model, guide, batch, layers, target, tokens=tokens), model)
    assert relative_error(got, wanted) < 1e-6
    return own


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
@pytest.mark.parametrize(
    ("target", "layers", "tokens"),
    [
        ("representations", (0, 1), "all"),
        ("representations", (2,), "mean"),
        ("representations", (1, 2), "cls"),
        ("gradients", (0, 1, 2), "all"),
    ],
)
def test_packed_layers_give_the_padded_gradient(family, target, layers, tokens):
    fast_paths = assert_plain_gradient(
        build_family(family, 0), build_family(family, 1), target, layers, tokens
    )
    assert fast_paths.packing and fast_paths.reads_first_token


@pytest.mark.parametrize("family", ["modernbert", "mpnet", "deberta-v2", "gpt2", "bart", "albert", "fnet"])
def test_other_families_step_aside(family):
    assert not assert_plain_gradient(build_family(family, 0), build_family(family, 1)).packing


@pytest.mark.parametrize("reads_padding", [False, True])
def test_a_head_that_pools_gets_all_that_it_reads(reads_padding):
    def pooling(seed):
        model, masks = build_family("bert", seed), []
        model.register_forward_pre_hook(
            lambda _, __, inputs: masks.append(inputs["attention_mask"]), with_kwargs=True
        )

        def pool(_, args):
            live = masks[-1].bool()[..., None] | reads_padding
            return args[0].where(live, 0).sum(1, keepdim=True) / live.sum(1, keepdim=True)

        model.bert.pooler.register_forward_pre_hook(pool)
        return model

    fast_paths = assert_plain_gradient(pooling(0), pooling(1), layers=(1,))
    assert not fast_paths.reads_first_token and bool(fast_paths.packing) != reads_padding


def test_linear_layers_see_only_the_tokens_that_are_read():
    model, inputs = build_family("bert", 0), inputs_of(batch_with_end_tokens())
    fast_paths, seen = FastPaths(model, inputs), []
    for layer in model.bert.encoder.layer:
        layer.intermediate.register_forward_hook(lambda _, args, __: seen.append(args[0].shape[:2].numel()))
    with fast_paths.applied():
        model(**inputs)
    assert seen == [inputs["attention_mask"].sum(), len(inputs["input_ids"])]


def test_dropout_is_replayed_and_has_torch_s_distribution():
    model, inputs = build_family("bert", 0, torch.float32).train(), inputs_of(batch_with_end_tokens())
    many = {name: each.repeat(1000, 1) for name, each in inputs.items()}
    torch.manual_seed(0)
    with torch.no_grad():
        plain = model(**many).logits.view(1000, -1)
        with FastPaths(model, inputs).applied():
            torch.manual_seed(1)
            got = model(**many).logits.view(1000, -1)
            torch.manual_seed(1)
            assert torch.equal(model(**many).logits.view(1000, -1), got)
    assert ((got.mean(0) - plain.mean(0)).abs() < 0.2 * plain.std(0)).all()
    assert got.std(0).mean() / plain.std(0).mean() == pytest.approx(1, abs=0.03)
    kept = dropout(torch.ones(999_999), 0.1)
    assert (kept == 0).float().mean() == pytest.approx(0.1, abs=2e-3) and kept.mean() == pytest.approx(
        1, abs=2e-3
    )


def test_training_the_used_rows_is_training_the_whole_table():
    batch, whole = batch_with_end_tokens(), build_family("roberta", 0, vocab_size=500)
    small = copy.deepcopy(whole)
    assert only_looks_up_tokens(small, inputs_of(batch))
    rows = UsedRows(small, [batch["input_ids"]])
    assert len(small.get_input_embeddings().weight) <= len(batch["input_ids"].unique()) + 1
    for model in (whole, small):
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2, weight_decay=1.0)
        for _ in range(3):
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()
    rows.restore(weights := small.state_dict())
    torch.testing.assert_close(weights, whole.state_dict())


def test_a_table_with_another_use_stays_whole():
    inputs, model = inputs_of(batch_with_end_tokens()), build_family("bert", 0)
    assert not only_looks_up_tokens(build_family("bart", 0), inputs)
    assert not only_looks_up_tokens(nn.Linear(2, 2), inputs)
    model.classifier.register_forward_hook(
        lambda *call: call[2] + model.get_input_embeddings().weight[-1, :1]
    )
    assert not only_looks_up_tokens(model, inputs)


@pytest.mark.parametrize(("config", "precision"), [("zero0", "fp32"), ("zero0", "bf16"), ("zero2", "fp32")])
def test_a_finished_stage_frees_its_weights_and_optimizer_state(tmp_path, monkeypatch, config, precision):
    world.join()
    tensors, build = [], TransformerSpec.build

    def noted(*arguments):
        model = build(*arguments)
        model.register_forward_hook(
            lambda module, *_: tensors.extend(
                weakref.ref(each.untyped_storage()) for each in module.parameters()
            )
        )
        return model

    def note_state(optimizer, *_):
        tensors.extend(weakref.ref(each["exp_avg"].untyped_storage()) for each in optimizer.state.values())

    monkeypatch.setattr(TransformerSpec, "build", noted)
    gc.disable()
    try:
        with register_optimizer_step_post_hook(note_state):
            train_case(Case(config, precision=precision), tmp_path)
        assert tensors and not np.any([each() is not None for each in tensors])
    finally:
        gc.enable()
