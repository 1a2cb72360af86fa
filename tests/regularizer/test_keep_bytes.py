"""Which graphs are kept decides how often the model runs, and never the gradient."""

import math

import pytest
import torch

from simreg import Regularizer
from simreg.errors import InputError
from tests.regularizer.models import build, checked, ragged_batch
from tests.regularizer.textbook import taken_gradient


def seeded_step(model, guide, target, deferred=False, **options):
    """The gradient, how many chunks ran twice, and the random state afterwards."""
    runs = []
    regularizer = checked(Regularizer(model, guide, [0, 2], target, copy_head=False, **options))
    torch.manual_seed(0)
    with model.register_forward_hook(lambda *_: runs.append(1)):
        batch = ragged_batch(examples=12)
        regularizer.loss(batch).backward() if deferred else regularizer.backward(batch)
    return taken_gradient(model), len(runs) - regularizer.last_stats.chunks, torch.get_rng_state()


@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("target", ["representations", "gradients"])
def test_the_gradient_has_the_same_bits_whatever_is_kept(target, dtype, deferred):
    model, guide = build("bert", 0, dtype).train(), build("bert", 1, dtype)
    gradients, replays, states = zip(
        *(
            seeded_step(model, guide, target, deferred, token_budget=24, keep_bytes=keep_bytes)
            for keep_bytes in (0, 2**17, math.inf)
        ),
        strict=True,
    )
    assert replays[0] > replays[1] > replays[2] == 0
    assert all(gradients[0].equal(other) for other in gradients[1:])
    assert all(states[0].equal(other) for other in states[1:])


def test_auto_replays_only_where_the_caller_has_limited_the_chunks():
    model, guide = build("bert", 0), build("bert", 1)
    assert seeded_step(model, guide, "gradients", micro_batch=4)[1] == 2
    runs, regularizer = [], checked(Regularizer(model, guide))
    model.register_forward_hook(lambda *_: runs.append(1))
    assert regularizer.backward(ragged_batch(examples=200)).chunks == len(runs) > 2


@pytest.mark.parametrize("keep_bytes", [-1, math.nan, "all"])
def test_a_wrong_amount_is_refused(keep_bytes):
    with pytest.raises(InputError, match="keep_bytes must be 0 or more"):
        Regularizer(build("bert", 0), [], keep_bytes=keep_bytes)
