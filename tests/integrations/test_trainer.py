"""What `SimRegTrainer` keeps of `Trainer`, and what it refuses."""

import pytest
from datasets import Dataset
from torch import nn
from torch.utils.data import default_collate
from transformers import TrainingArguments

from examples import toy
from simreg import Regularizer
from simreg.errors import InputError
from simreg.integrations.trainer import SimRegTrainer
from tests.integrations.oracle import loop_gradients, model_without_dropout, simreg_loss
from tests.regularizer.models import build, ragged_batch
from tests.regularizer.textbook import gradient_of, relative_error, textbook_loss

ROWS = toy.load_rows(8)


class NamesItsInputs(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, input_ids, attention_mask, labels=None):
        return self.inner(input_ids, attention_mask, labels=labels)


def trainer_of(model, settings=None, **options):
    args = TrainingArguments(use_cpu=True, max_steps=1, max_grad_norm=0, save_strategy="no", **settings or {})
    regularizer = Regularizer(model, toy.load_guide(), [0, 1], "gradients", micro_batch=3, copy_head=True)
    options = options if "model_init" in options else {"model": model, **options}
    return SimRegTrainer(args=args, train_dataset=ROWS, regularizer=regularizer, **options)


@pytest.mark.parametrize(
    ("settings", "least", "most"), [({"gradient_checkpointing": True}, 0, 1e-4), ({"bf16": True}, 1e-3, 0.1)]
)
def test_checkpointing_and_mixed_precision(settings, least, most, stepped_gradients):
    model = model_without_dropout().float()
    trainer_of(model, settings).train()
    (got,), (wanted,) = stepped_gradients(model), loop_gradients(simreg_loss, ROWS, 8, 1)
    assert least < relative_error(got, wanted) < most


def test_evaluation_reports_the_cross_entropy_alone():
    model = toy.load_model()
    loss = trainer_of(model).evaluate(ROWS)["eval_loss"]
    assert loss == pytest.approx(model.eval()(**default_collate(ROWS)).loss.item())


@pytest.mark.parametrize("is_transformers_model", [True, False])
def test_columns_that_only_the_guide_takes_reach_it(is_transformers_model, stepped_gradients):
    distilbert, guide, batch = (
        build("distilbert", 0, dropout=0, attention_dropout=0, seq_classif_dropout=0),
        build("bert", 1),
        ragged_batch(),
    )
    batch["token_type_ids"] = batch["input_ids"] % 2
    wanted = gradient_of(textbook_loss(distilbert, guide, batch, [1]), distilbert)
    model = distilbert if is_transformers_model else NamesItsInputs(distilbert)
    rows = Dataset.from_dict({name: value.tolist() for name, value in batch.items()} | {"note": ["text"] * 7})
    args = TrainingArguments(use_cpu=True, max_steps=1, max_grad_norm=0, save_strategy="no")
    trainer = SimRegTrainer(
        model=model, args=args, train_dataset=rows, regularizer=Regularizer(model, guide, [1])
    )
    trainer.train()
    assert relative_error(stepped_gradients(model)[0], wanted) < 1e-6
    assert trainer.evaluate(rows)["eval_loss"] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"label_smoothing_factor": 0.1}}, "criterion"),
        ({"compute_loss_func": lambda outputs, labels, **_: outputs.logits.sum()}, "criterion"),
        ({"model_init": lambda: toy.load_model()}, "model_init"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        trainer_of(toy.load_model(), **options)
