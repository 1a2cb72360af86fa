"""The streaming accumulator against dense float64 on all rows at once."""

import pytest
import torch

import simreg
from bench.loss.memory import peak_bytes
from simreg_kernels.measures import Measure
from tests.kernels.oracle import DEVICE, OPTIONS, dense_value, random_mask, related

every_measure = pytest.mark.parametrize("measure", Measure, ids=lambda measure: measure.name)


def streamed(a, b, sizes, measure, mask=None):
    accumulator = simreg.SimilarityAccumulator(**OPTIONS[measure])
    for rows in torch.arange(len(a[0])).split(sizes):
        accumulator.update([x[rows] for x in a], [x[rows] for x in b], None if mask is None else mask[rows])
        accumulator.compute()  # Must leave the sums alone.
    return accumulator.compute()


def dense(a, b, measure, live=slice(None)):
    a, b = ([x[live].cpu().double() for x in side] for side in (a, b))
    return torch.tensor([[dense_value(x, y, measure) for y in b] for x in a], dtype=torch.float64)


@every_measure
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float64, 1e-10), (torch.bfloat16, 2e-5)])
def test_ragged_masked_batches(measure, dtype, bound, small_chunks):
    z, h = related(300, 400, 40, dtype=dtype)
    z[5], h[5:8] = 0, 0
    mask = random_mask(300, share=0.9)
    a, b = [z, z[:, :7].tanh()], [h, h[:, 3:20], z.abs()]
    want = dense(a, b, measure, mask)
    z[~mask] = torch.nan
    torch.testing.assert_close(
        streamed(a, b, [0, 1, 2, 40, 0, 200, 57], measure, mask), want, rtol=bound, atol=0
    )


@every_measure
def test_few_wide_rows_over_several_tiles(measure):
    z, h = related(300, 700, 600, mean_cosine=0.99)
    z[5] = 0
    a, b = [z, z.tanh()], [h, h.abs()]
    torch.testing.assert_close(streamed(a, b, [0, 299, 1], measure), dense(a, b, measure), rtol=2e-5, atol=0)


@every_measure
def test_nearly_parallel_rows_after_a_first_batch_far_away(measure):
    z, h = related(400, 64, 48, mean_cosine=0.9992)
    z[0] = z[0] + 0.2 * related(1, 64, seed=1)[0][0]
    got = streamed([z], [h], [1, *[21] * 19], measure)
    torch.testing.assert_close(got, dense([z], [h], measure), rtol=2e-5, atol=0)


@pytest.mark.parametrize("measure", [Measure.PEARSON, Measure.UNBIASED_CKA])
def test_scale_may_change_between_batches(measure):
    z, h = related(120)
    z = z * torch.tensor([0, 1e-30, 1e-24, 1e-25], device=DEVICE).repeat_interleave(30)[:, None]
    h = h * torch.logspace(0, 12, 120, device=DEVICE)[:, None]
    torch.testing.assert_close(streamed([z], [h], 10, measure), dense([z], [h], measure), rtol=2e-5, atol=0)


@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize("measure", [Measure.PEARSON, Measure.UNBIASED_CKA])
def test_a_flat_or_broken_layer_affects_only_itself(count, measure):
    z, h = related(count)
    broken = z.clone()
    broken[-1, 0] = torch.nan
    good, flat, nan = streamed([z, z[:1].expand_as(z), broken], [h], 7, measure).flatten().tolist()
    assert good == (0 if count == 2 else pytest.approx(dense([z], [h], measure).item(), rel=2e-5))
    assert flat == 0
    assert nan != nan


def test_a_padded_batch_under_autocast_and_autograd():
    z, h = (x.view(6, 10, -1) for x in related(60))
    mask = random_mask(6, 10)
    accumulator = simreg.SimilarityAccumulator()
    with torch.autocast(DEVICE, dtype=torch.bfloat16):
        accumulator.update(z.requires_grad_(), h, mask.long())
    assert accumulator.count == mask.sum()
    want = dense([z.detach()], [h], Measure.PEARSON, mask)
    torch.testing.assert_close(accumulator.compute(), want, rtol=2e-5, atol=0)


def test_memory_does_not_grow_with_the_rows():
    z, h = related(100)

    def collator(batches):
        accumulator = simreg.SimilarityAccumulator()
        for _ in range(batches):
            accumulator.update(z, h)

    assert peak_bytes(lambda: collator(40), z.device) == peak_bytes(lambda: collator(4), z.device)


def test_bad_input_names_the_cause_and_loses_nothing():
    z, h = related(20)
    accumulator = simreg.SimilarityAccumulator("cka")
    with pytest.raises(ValueError, match="call update first"):
        accumulator.compute()
    accumulator.update(z, h)
    before = accumulator.compute()
    for batch, kind, message in [
        ((h, z), ValueError, r"match the first, which had widths \[24\] and \[40\]"),
        ((z, h[:5]), ValueError, r"a\[0\] and b\[0\] must agree"),
        (([], h), ValueError, "at least one layer"),
        ((z, None), TypeError, "b must be a tensor or a list"),
        ((z, h, z[:, 0]), TypeError, "mask must be boolean"),
    ]:
        with pytest.raises(kind, match=message):
            accumulator.update(*batch)
    assert torch.equal(accumulator.compute(), before)


@pytest.mark.parametrize("place", [3, 250])
def test_unbiased_cka_with_one_long_row(place):
    z, h = related(300, 24, 24)
    z[place] *= 1e4
    got = streamed([z], [h], [100, 100, 100], Measure.UNBIASED_CKA)
    torch.testing.assert_close(got, dense([z], [h], Measure.UNBIASED_CKA), rtol=1e-3, atol=0)
