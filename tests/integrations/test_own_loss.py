"""The drop-in loss is the user's loss plus the similarity, or a refusal that says why it cannot be."""

import copy

import peft
import pytest
import torch
import torch.nn.functional as F
import transformers as tf

from simreg import Regularizer
from simreg.errors import InputError
from simreg.integrations.trainer import SimRegTrainer
from tests.regularizer import textbook
from tests.regularizer.models import VOCABULARY, build, ragged_batch
from tests.regularizer.textbook import flat, gradient_of, relative_error

SIZES = {"vocab_size": VOCABULARY, "hidden_size": 16, "intermediate_size": 24, "initializer_range": 0.3}
SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def with_loss(loss, as_tuple=False):
    class OwnLoss(tf.BertForSequenceClassification):
        def forward(self, input_ids=None, labels=None, **inputs):
            output = super().forward(input_ids, **inputs)
            if labels is None:
                return output
            own = loss(self, output.logits, labels)
            return (own, output.logits) if as_tuple else type(output)(loss=own, **output)

    model = OwnLoss((plain := build("bert", 0)).config).double().eval()
    model.load_state_dict(plain.state_dict())
    return model


def weighted(_, logits, labels):
    return F.cross_entropy(logits, labels, torch.tensor([1.0, 1.0, 9.0]).double())


def language_model(seed, family="llama", **config):
    torch.manual_seed(seed)
    return tf.AutoModelForCausalLM.from_config(tf.AutoConfig.for_model(family, **SIZES | config))


def text_batch(**more):
    batch = ragged_batch(examples=4)
    return batch | {"labels": batch["input_ids"].where(batch["attention_mask"] > 0, -100), **more}


def shifted():
    following = F.pad(text_batch()["labels"][:, 1:], (0, 1), value=5)
    return text_batch(shift_labels=following.masked_fill(torch.arange(11) < 2, -100))


ROUTED = {"output_router_logits": True, "router_aux_loss_coef": 0.5, "num_local_experts": 4}
CASES = {
    "class weights": lambda: (with_loss(weighted), ragged_batch()),
    "in a tuple": lambda: (with_loss(weighted, as_tuple=True), ragged_batch()),
    "smoothing": lambda: (
        with_loss(lambda _, *pair: F.cross_entropy(*pair, label_smoothing=0.05)),
        ragged_batch(),
    ),
    "a penalty": lambda: (
        with_loss(
            lambda model, *pair: F.cross_entropy(*pair) + 0.01 * model.classifier.weight.square().sum()
        ),
        ragged_batch(),
    ),
    "a router": lambda: (language_model(0, "mixtral", **ROUTED), text_batch()),
    "shift_labels": lambda: (language_model(0), shifted()),
}


@pytest.mark.parametrize("name", CASES)
def test_the_models_own_loss_is_kept(name):
    model, batch = CASES[name]()
    guide = language_model(1) if model.can_generate() else build("bert", 1)
    inputs, live = {key: batch[key] for key in ("input_ids", "attention_mask")}, batch["attention_mask"] > 0
    z, h = (each(**inputs, output_hidden_states=True).hidden_states[1][live] for each in (model, guide))
    wanted = model(**batch)[0] - 2 * textbook.dense_coscor(z, h.detach())
    regularizer = Regularizer(model, guide, [1], weight=2)
    # The first batch lacks the class that has a weight.
    regularizer.loss(batch | {"labels": batch["labels"].clamp(max=1)})
    got = regularizer.loss(batch)
    assert got.item() == pytest.approx(wanted.item(), rel=1e-5)
    assert relative_error(gradient_of(got, model), gradient_of(wanted, model)) < 1e-4


@pytest.mark.parametrize(
    ("options", "more"),
    [({"micro_batch": 2}, {}), ({"token_budget": 20}, {}), ({}, {"weights": torch.rand(7)})],
)
def test_it_is_refused_by_name_where_it_cannot_be_kept(options, more):
    with pytest.raises(InputError, match=r"own loss.*criterion"):
        Regularizer(with_loss(weighted), build("bert", 1), **options).loss(ragged_batch() | more)


def test_a_plain_cross_entropy_in_forward_still_runs_in_chunks():
    model = with_loss(lambda _, *pair: F.cross_entropy(*pair))
    assert Regularizer(model, build("bert", 1), micro_batch=2).backward(ragged_batch()).chunks > 3


def trained(model, regularizer, batch, folder, **settings):
    """One step of plain descent at rate 1 takes the gradient off the weights."""
    plain = {"optim": "sgd", "learning_rate": 1.0, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    arguments = tf.TrainingArguments(
        folder, save_strategy="no", use_cpu=True, max_steps=1, **plain | settings
    )
    rows, before = (
        [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)],
        flat(model.parameters()),
    )
    trainer = SimRegTrainer(model=model, args=arguments, train_dataset=rows, regularizer=regularizer)
    trainer.train()
    return before - flat(model.parameters()), trainer


@pytest.mark.parametrize("is_tagger", [False, True])
def test_accumulation_over_token_labels_gives_the_whole_batchs_mean(is_tagger, tmp_path):
    def make(seed):
        return (
            build("bert", seed, head=tf.AutoModelForTokenClassification, **NO_DROPOUT)
            if is_tagger
            else language_model(seed)
        )

    model, batch = make(0), text_batch()
    batch["labels"] = (
        batch["labels"].clamp(max=2).masked_fill(torch.arange(11) < torch.tensor([[2], [0], [1], [2]]), -100)
    )
    wanted, split = gradient_of(model(**batch).loss, model), {"per_device_train_batch_size": 1}
    got, _ = trained(
        model, Regularizer(model, make(1), weight=0), batch, tmp_path, gradient_accumulation_steps=4, **split
    )
    assert relative_error(got, wanted) < 1e-4


def test_the_trainer_logs_the_cross_entropy_and_the_similarity(tmp_path):
    model, batch = build("bert", 0, **NO_DROPOUT), ragged_batch()
    wanted = model(**batch).loss.item()
    line = trained(model, Regularizer(model, build("bert", 1), [1]), batch, tmp_path, logging_steps=1)[
        1
    ].state.log_history[0]
    assert line["cross_entropy"] == pytest.approx(wanted, rel=1e-5)
    assert line["loss"] == pytest.approx(wanted - 10 * line["similarity"], rel=1e-4)


def test_a_trainer_of_another_model_is_refused(tmp_path):
    model = build("bert", 0)
    for other in (copy.deepcopy(model), guide := build("bert", 1)):
        with pytest.raises(InputError, match="another model"):
            trained(other, Regularizer(model, guide), ragged_batch(), tmp_path)


@pytest.mark.parametrize("adapter", [None, peft.LoraConfig, peft.IA3Config])
def test_a_guide_that_is_the_model_itself_is_refused(adapter):
    base = build("bert", 0)
    model = peft.get_peft_model(base, adapter(task_type="SEQ_CLS")) if adapter else base
    for guide in (base, base.bert):
        with pytest.raises(InputError, match="shares trained weights"):
            Regularizer(model, guide)


@pytest.mark.parametrize("step", ["generic", "packed"])
@pytest.mark.parametrize("target", ["representations", "gradients"])
def test_under_inference_mode(target, step):
    model, guide = build("bert", 0), build("bert", 1)
    regularizer = Regularizer(model, guide, [1], target, step=step, copy_head=False)
    with torch.inference_mode():
        loss = regularizer.loss(ragged_batch())
    wanted = textbook.textbook_loss(model, guide, ragged_batch(), [1], target)
    assert not loss.requires_grad and loss.item() == pytest.approx(wanted.item(), abs=1e-6)
    got = gradient_of(regularizer.loss(ragged_batch()), model)
    assert relative_error(got, gradient_of(wanted, model)) < 1e-6
