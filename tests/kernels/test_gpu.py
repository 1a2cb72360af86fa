"""What only a real GPU can show."""

import pytest
import torch

import simreg
from simreg_kernels.measures import Measure
from tests.kernels.oracle import actual, assert_matches, error, random_mask, related

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

AUTO = ("auto", "auto")


@pytest.mark.parametrize("count", [900, 4096])
@pytest.mark.parametrize(
    ("measure", "dtype"), [(Measure.PEARSON, torch.float32), (Measure.PEARSON, torch.bfloat16)]
)
def test_full_size_layers(count, measure, dtype):
    assert_matches(*related(count, 768, 768, mean_cosine=0.99, dtype=dtype), None, measure, AUTO)


@pytest.mark.parametrize("length", [1, 1e4])
def test_unbiased_cka_gets_float64_where_it_needs_it(length):
    z, h = related(600, 64, 64)
    z[3] *= length
    assert_matches(z, h, random_mask(600, share=1), Measure.UNBIASED_CKA, AUTO)


def test_a_kernel_that_ran_before_serves_only_what_it_was_compiled_for():
    z, h = related(400, 64, 64, dtype=torch.bfloat16)
    unaligned = z.new_empty(z.numel() + 1)[1:].view_as(z).copy_(z)
    for rows in (z, unaligned, z[:390], z[:, :50], z.half(), z):
        assert_matches(rows, h[: len(rows)], None, Measure.PEARSON, AUTO)


def test_long_sums_do_not_drift():
    z, h = related(131072, 256, 256, mean_cosine=0.99)
    got = actual(z, h, None, Measure.UNBIASED_CKA, AUTO)
    want = actual(z.double(), h.double(), None, Measure.UNBIASED_CKA, AUTO)
    assert error(got[0], want[0]) < 2e-5
    assert error(got[1], want[1]) < 2e-3


def test_the_same_input_gives_the_same_bits():
    z, h = related(20000, 768, 768)
    mask = random_mask(20000, share=0.9)
    first = actual(z, h, mask, Measure.PEARSON, AUTO)
    for _ in range(20):
        assert all(map(torch.equal, first, actual(z, h, mask, Measure.PEARSON, AUTO)))


@pytest.mark.parametrize("count", [100, 3000])
def test_a_cuda_graph_replays_on_new_rows_and_masks(count):
    def step(z, h, mask):
        return actual(z, h, mask, Measure.PEARSON, AUTO)

    inputs = (*related(count), random_mask(count))
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(*inputs)  # Compiles.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step(*inputs)

    fresh = (*related(count, seed=1), random_mask(count, share=0.3, seed=1))
    for static, new in zip(inputs, fresh, strict=True):
        static.copy_(new)
    graph.replay()
    assert all(map(torch.equal, replayed, step(*fresh)))


def test_offsets_beyond_32_bits():
    if torch.cuda.mem_get_info()[0] < 6 * 2**30:
        pytest.skip("needs 6 GiB")
    z, h = related(600, dtype=torch.bfloat16)
    far_apart = torch.empty(600, 2**22, dtype=z.dtype, device="cuda")[:, : z.shape[1]].copy_(z)
    # Other strides may get another launch shape, and so another order of summation.
    torch.testing.assert_close(simreg.coscor(far_apart, h), simreg.coscor(z, h), rtol=1e-5, atol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_kernels_run_on_the_device_of_the_input():
    z, h = (x.to("cuda:1") for x in related(300))
    with torch.cuda.device(0):
        assert_matches(z, h, None, Measure.PEARSON, AUTO)
