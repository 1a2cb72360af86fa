"""Many layers of few rows in one call."""

import pytest
import torch

from simreg_kernels.dispatch import similarity
from simreg_kernels.measures import Measure
from tests.kernels.oracle import BOUNDS, error, expected, related


def three_layers(dtype=torch.float32, scales=(1, 1)):
    pairs = [related(64, mean_cosine=cosine, seed=seed) for seed, cosine in enumerate((0.0, 0.8, 0.97))]
    return [[(pair[side] * scales[side]).to("cpu", dtype) for pair in pairs] for side in (0, 1)]


def results(zs, hs, measure, sides):
    """Each layer's value and gradients."""
    wanted = [x.requires_grad_() for side in sides for x in (zs, hs)[side]]
    values = similarity(zs, hs, None, measure, "torch")
    grads = torch.autograd.grad(values, wanted, values.new_tensor([1, -2, 3]))
    return [(values[i], [grad / w for grad in grads[i::3]]) for i, w in enumerate((1, -2, 3))]


def assert_exact(result, z, h, measure, sides):
    (value, grads), (want_value, *want_grads) = result, expected(z, h, None, measure)
    assert error(value, want_value) < BOUNDS[z.dtype][0]
    for grad, side in zip(grads, sides, strict=True):
        assert error(grad, want_grads[side]) < BOUNDS[z.dtype][1]


@pytest.mark.parametrize(
    ("dtype", "scales", "sides"),
    [
        (torch.float32, (1, 1), (0,)),
        (torch.float32, (1e-12, 1e5), (0, 1)),
        (torch.bfloat16, (1, 1), (1,)),
        (torch.float64, (1, 1), (0, 1)),
    ],
)
@pytest.mark.parametrize("measure", Measure)
def test_each_layer_is_exact(measure, dtype, scales, sides):
    zs, hs = three_layers(dtype, scales)
    found = results(zs, hs, measure, sides)
    for each in zip(found, zs, hs, strict=True):
        assert_exact(*each, measure, sides)


@pytest.mark.parametrize("measure", [Measure.PEARSON, Measure.UNBIASED_CKA])
@pytest.mark.parametrize("oddity", ["zero row", "tiny", "constant", "nan"])
def test_an_irregular_layer_gets_its_own_answer_and_leaves_the_others_theirs(oddity, measure):
    zs, hs = three_layers()
    if oddity == "tiny":
        zs[0] *= 1e-24
    elif oddity == "constant":
        zs[0][:] = zs[0][0].clone()
    else:
        zs[0][5] = torch.nan if oddity == "nan" else 0
    found = results(zs, hs, measure, (0,))
    value, (grad,) = found[0]
    if oddity == "constant":
        assert value == 0 and not grad.any()
    elif oddity == "nan":
        assert value.isnan() and grad.isnan().all()
    for each in list(zip(found, zs, hs, strict=True))[oddity in ("constant", "nan") :]:
        assert_exact(*each, measure, (0,))
