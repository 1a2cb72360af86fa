"""What the packed step does not cover is refused with its reason, or takes the generic step."""

import warnings
from unittest import mock

import peft
import pytest
import torch
import transformers as tf

from bench import pretend_gpu
from bench.interpreter import large_blocks, quickened
from simreg import Regularizer
from simreg.errors import InputError
from tests.packed.oracle import batch_for, build
from tests.regularizer import models
from tests.regularizer.textbook import neighbour_agreement, relative_error, taken_gradient
from tests.scale.processes import results_of


def hooked():
    model = build("bert", 0)
    model.bert.encoder.layer[0].output.register_forward_hook(lambda *call: 2 * call[2])
    return model


def with_own_class():
    return type("BertForSequenceClassification", (tf.BertForSequenceClassification,), {})(
        build("bert", 0).config
    )


def with_shared_layers():
    model = build("bert", 0)
    model.bert.encoder.layer[1] = model.bert.encoder.layer[0]
    return model


def with_another_scale():
    model = build("bert", 0)
    model.bert.encoder.layer[0].attention.self.scaling = 1.0
    return model


class Tempered(torch.nn.CrossEntropyLoss):
    temperature = torch.nn.Parameter(torch.ones(()))

    def forward(self, logits, labels):
        return super().forward(logits / self.temperature, labels)


BERT = batch_for(build("bert", 0))
CASES = {
    "is a GPT2ForSequenceClassification": {"model": lambda: models.build("gpt2", 0)},
    "is a PeftModel": {"model": lambda: peft.get_peft_model(build("bert", 0), peft.LoraConfig())},
    "Conv1d from .* at deberta.encoder.conv": {"model": lambda: build("deberta-v2", 0, conv_kernel_size=3)},
    "is a decoder": {"model": lambda: build("bert", 0, is_decoder=True)},
    "has the activation NewGELU": {"model": lambda: build("bert", 0, hidden_act="gelu_new")},
    "has a hook on bert.encoder.layer.0.output": {"model": hooked},
    "BertForSequenceClassification from .* at its top": {"model": with_own_class},
    "no layers with weights of their own": {"model": with_shared_layers},
    "model gives another output when packed": {"model": with_another_scale},
    "guide gives another output when packed": {"guide": with_another_scale},
    "guide is a Albert": {"guide": lambda: models.build("albert", 0)},
    "precision is fp16": {"model": lambda: build("bert", 0, torch.float16)},
    "module's name": {"layers": ["bert.pooler"]},
    "measure is a function": {"measure": neighbour_agreement},
    "criterion with trained weights": {"criterion": Tempered(reduction="none")},
    "input 'position_ids'": {"batch": BERT | {"position_ids": BERT["input_ids"]}},
    "padding before its last token": {"batch": models.padded_on_the_left(BERT)},
}


@pytest.mark.parametrize("reason", CASES)
def test_packed_refuses_with_the_reason(reason):
    options = dict(CASES[reason])
    model, guide = (options.pop(name, lambda: build("bert", 1))() for name in ("model", "guide"))
    batch = options.pop("batch", BERT)
    with pytest.raises(InputError, match=f"The packed step cannot run, because .*{reason}"):
        Regularizer(model, guide, step="packed", **options).backward(batch)
    assert all(each.grad is None for each in model.parameters())


def test_a_faulty_kernel_is_found_before_any_step():
    fused = pytest.importorskip("simreg_kernels.encoder.fused")
    right, model = fused.activate_back, build("bert", 0).to("cuda" if torch.cuda.is_available() else "cpu")
    with (
        quickened(),
        large_blocks(),
        mock.patch.object(fused, "activate_back", lambda adjoint, *rest: right(1.2 * adjoint, *rest)),
        pytest.raises(InputError, match="other results from the kernels than from their twins"),
    ):
        Regularizer(model, [], step="packed", backend="triton").backward(BERT)


def test_an_unknown_step():
    with pytest.raises(InputError, match="Did you mean 'packed'"):
        Regularizer(build("bert", 0), [], step="pakced")


def under_auto():
    seen = []
    with pretend_gpu.pretending(twins=True) as record, warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        model, guide = build("bert", 0).eval().cuda(), build("bert", 1).cuda()
        auto, generic = (Regularizer(model, guide, step=each) for each in ("auto", "generic"))

        def compare(batch):
            replays = record.launches["replay"]
            auto.backward(batch)
            got = taken_gradient(model)
            generic.backward(batch)
            seen.append(
                (record.launches["replay"] > replays, relative_error(got, taken_gradient(model)) < 1e-4)
            )

        for batch in (BERT, *[models.padded_on_the_left(BERT)] * 2, BERT):
            compare(batch)
        with model.bert.encoder.layer[0].output.register_forward_hook(lambda *call: 2 * call[2]):
            compare(BERT)
        compare(BERT)
    return seen, [str(each.message) for each in told if "packed" in str(each.message)]


def test_auto_decides_for_each_batch_and_tells_each_reason_once():
    ((seen, (first, second)),) = results_of(under_auto)
    assert seen == [(is_packed, True) for is_packed in (True, False, False, True, False, True)]
    assert "padding before" in first and "has a hook" in second


def test_auto_on_a_cpu_is_generic_and_silent():
    with (
        warnings.catch_warnings(),
        mock.patch("simreg.step.packed.choice.Runner", side_effect=AssertionError),
    ):
        warnings.simplefilter("error")
        assert Regularizer(hooked(), build("bert", 1)).backward(BERT).loss.isfinite()
