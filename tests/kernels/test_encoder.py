"""The encoder's kernels against their twins. tests/packed holds both against Transformers' own models."""

from contextlib import nullcontext

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bench.interpreter import large_blocks
from simreg_kernels.encoder import Added, Sight, Site, twins
from tests.kernels.encoder_cases import Case, assert_kernels_match_twins
from tests.kernels.oracle import DEVICE

fused = pytest.importorskip("simreg_kernels.encoder.fused")
quick_blocks = large_blocks if DEVICE == "cpu" else nullcontext


@pytest.mark.parametrize(
    "case",
    [
        Case(1, 16, 24),
        Case(1, 16, 24, torch.float16, is_dual=False, is_wide=True, is_modern=True),
        Case(1, 8, 24, tables=2),
        Case(1, 40, 24, torch.float32, is_dual=False, learns=False),
    ],
    ids=["narrow", "wide", "added", "large"],
)
def test_with_the_blocks_of_a_gpu(case):
    assert_kernels_match_twins(case, [3, 50, 1, 37, 16], DEVICE)


CASES = st.builds(
    Case,
    heads=st.integers(1, 3),
    head=st.sampled_from([2, 16, 26, 64, 80]),
    inner=st.sampled_from([1, 40, 256, 300]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    is_dual=st.booleans(),
    rate=st.sampled_from([0.0, 0.3]),
    learns=st.booleans(),
    tables=st.integers(0, 2),
    is_modern=st.booleans(),
).filter(lambda case: case.heads * case.head > 2)


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(CASES, st.lists(st.integers(2, 150), min_size=1, max_size=3))
def test_any_size_and_lengths(case, lengths):
    with quick_blocks():
        assert_kernels_match_twins(case, lengths, DEVICE)


def test_wide_offsets_give_the_same(monkeypatch):
    monkeypatch.setattr(fused.sites, "_MOST_NARROW_ENTRIES", 0)
    with quick_blocks():
        assert_kernels_match_twins(Case(2, 16, 24, torch.float32, tables=2, is_modern=True), [90, 60], DEVICE)


@pytest.mark.skipif(DEVICE == "cuda", reason="takes the interpreter's place of each program")
def test_rows_beyond_32_bit_offsets(monkeypatch):
    """Only the last rows are touched, so the other pages of these tensors are never given memory."""
    from triton.runtime import interpreter

    torch._C._set_deterministic_algorithms(False)
    rows, width, launch = 2**19, 768, interpreter.GridExecutor.__call__
    place = interpreter.interpreter_builder.set_grid_idx

    def last_program_alone(executor, *args, **kwargs):
        last, executor.grid = executor.grid[0] - 1, (1, *executor.grid[1:])
        monkeypatch.setattr(interpreter.interpreter_builder, "set_grid_dim", lambda *_: None)
        interpreter.interpreter_builder.grid_dim = (2**20,) * 3
        monkeypatch.setattr(
            interpreter.interpreter_builder, "set_grid_idx", lambda _, *rest: place(last, *rest)
        )
        return launch(executor, *args, **kwargs)

    monkeypatch.setattr(interpreter.GridExecutor, "__call__", last_program_alone)
    qkv, small = torch.empty(2, rows, 3 * width, dtype=torch.float16), torch.randn(2, 128, 3 * width).half()
    qkv[:, -128:] = small
    assert qkv.numel() > 2**31

    def results(kernels, qkv):
        count = qkv.shape[1]
        first = torch.arange(count, dtype=torch.int32) // 128 * 128
        site, sight = Site(count, first, 0, 0.0), Sight(first, first + 128, 12, 0.125, False)
        seen = kernels.attend(qkv.flatten(0, 1), sight, Added(), site)[0]
        active = kernels.activate(qkv.flatten(0, 1), torch.zeros(3 * width), True, site)
        return [each.unflatten(0, (2, -1))[:, -128:].float() for each in (seen, active)]

    with large_blocks():
        torch.testing.assert_close(results(fused, qkv), results(twins, small), atol=2e-2, rtol=2e-2)


def test_masks_are_fair_and_independent():
    seeds = [torch.tensor([each], dtype=torch.int32) for each in (1, 2)]
    masks = [twins.dropout_mask(500, Site(400, seed, site, 0.3)) for seed in seeds for site in (0, 1)]
    masks += [masks[0].roll(1, 0), masks[0].roll(1, 1)]
    table = torch.stack(masks).flatten(1)
    assert (table.mean(1) - 1).abs().max() < 0.01
    assert (torch.corrcoef(table) - torch.eye(len(table))).abs().max() < 0.01
