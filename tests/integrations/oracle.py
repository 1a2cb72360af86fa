"""The gradients that a hand-written loop over the textbook loss gives."""

import torch
from torch.utils.data import DataLoader

from examples import toy
from tests.regularizer.textbook import taken_gradient, textbook_loss


def model_without_dropout(**shape):
    """Each library draws random numbers of its own, so dropout masks could not agree."""
    model = toy.load_model(**shape).double()
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return model


def simreg_loss(model, batch):
    return textbook_loss(model, toy.load_guide().requires_grad_(), batch, [0, 1], "gradients")


def plain_loss(model, batch):
    return model(**batch).loss


def loop_gradients(loss_of, rows, batch_size, accumulation):
    model, gradients = model_without_dropout(), []
    if loss_of is not plain_loss:
        model.classifier.load_state_dict(toy.load_guide().classifier.state_dict())
    for step, batch in enumerate(DataLoader(rows, batch_size), 1):
        (loss_of(model, batch) / accumulation).backward()
        if step % accumulation == 0:
            for parameter in model.parameters():
                parameter.data -= 0.01 * parameter.grad
            gradients.append(taken_gradient(model))
    return gradients
