"""Each example, run on the real library, against a hand-written loop."""

import inspect
import re
from importlib import import_module

import pytest
import torch
from torch.utils.data import default_collate

from examples import distillation, toy
from simreg import Regularizer
from tests.integrations.oracle import loop_gradients, model_without_dropout, plain_loss, simreg_loss
from tests.regularizer.textbook import dense_cka, gradient_of, relative_error, run

each_library = pytest.mark.parametrize(
    "name", ["plain_loop", "transformers_trainer", "accelerate_loop", "lightning_module"]
)
ROWS = toy.load_rows(16)


def assert_same_steps(got, wanted):
    assert len(got) == len(wanted) == 2
    # The guide is in float32.
    assert max(map(relative_error, got, wanted)) < 1e-4


@each_library
@pytest.mark.parametrize(("batch_size", "accumulation"), [(8, 1), (4, 2)])
def test_gradients_equal_the_plain_loops(name, batch_size, accumulation, stepped_gradients):
    model = model_without_dropout()
    import_module(f"examples.{name}").train(model, ROWS, batch_size, accumulation)
    assert_same_steps(stepped_gradients(model), loop_gradients(simreg_loss, ROWS, batch_size, accumulation))


@each_library
def test_undoing_at_most_five_lines_leaves_plain_training(name, stepped_gradients):
    source = inspect.getsource(import_module(f"examples.{name}"))
    source, added = re.subn(r".*  # added\n", "", source)
    source, changed = re.subn(r"\S.*  # was: ", "", source)
    assert added + changed <= 5

    model, names = model_without_dropout(), {"__name__": name}
    exec(source, names)
    names["train"](model, ROWS)
    assert_same_steps(stepped_gradients(model), loop_gradients(plain_loss, ROWS, 8, 1))


def test_accumulation_compares_within_each_micro_batch_and_micro_batch_within_the_whole():
    def in_halves(model, batch):
        regularizer = Regularizer(
            model, toy.load_guide(), [0, 1], "gradients", micro_batch=4, copy_head=False
        )
        loss = regularizer.loss(batch)
        assert regularizer.last_stats.chunks == 2
        return loss

    whole = loop_gradients(simreg_loss, ROWS, 8, 1)
    assert_same_steps(loop_gradients(in_halves, ROWS, 8, 1), whole)
    assert relative_error(loop_gradients(simreg_loss, ROWS, 4, 2)[0], whole[0]) > 0.1


def test_distillation_follows_the_dense_formula_and_raises_the_similarity(stepped_gradients):
    student, teacher = model_without_dropout(width=32), model_without_dropout(seed=1, width=96, layers=4)
    batch = default_collate(ROWS)

    def loss_and_similarity():
        (loss, zs), (_, hs) = run(student, batch, [1, 2], ""), run(teacher, batch, [2, 4], "")
        return loss, sum(dense_cka(z, h.detach()) for z, h in zip(zs, hs, strict=True))

    loss, before = loss_and_similarity()
    wanted = gradient_of(loss - before, student)
    distillation.distil(student, teacher, ROWS)
    assert relative_error(stepped_gradients(student)[0], wanted) < 1e-6
    with torch.no_grad():
        assert loss_and_similarity()[1] > before + 0.5
