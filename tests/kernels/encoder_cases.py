"""One layer's launches of the encoder's kernels, on any device, by the fused kernels or by their twins."""

from typing import NamedTuple

import torch

from simreg_kernels.encoder import ROW_MULTIPLE, Added, Sight, Site

KERNELS = {"_attend", "_attend_queries", "_attend_keys", "_rotate", "_draw_mask"}
KERNELS |= {"_normalize", "_normalize_back", "_activate", "_activate_back"}


class Case(NamedTuple):
    heads: int
    head: int
    inner: int
    dtype: torch.dtype = torch.bfloat16
    is_dual: bool = True
    rate: float = 0.1
    is_wide: bool = False
    learns: bool = True
    # How many of the two tables of added scores it has.
    tables: int = 0
    # Rotary positions, a window, a gate, and a float32 residual that passes the normalizations by.
    is_modern: bool = False


def launches(kernels, case, lengths, device="cpu", reach=16):
    """Yields each call's name and results. Each gets fresh inputs, the same for kernels and twins."""
    rows, width, generator = (
        -(-sum(lengths) // ROW_MULTIPLE) * ROW_MULTIPLE,
        case.heads * case.head,
        torch.Generator(),
    )
    whole, dtype, learns, is_gated = rows * (1 + case.is_dual), case.dtype, case.learns, case.is_modern
    stream, seed = torch.float32 if case.is_modern else dtype, torch.tensor([7], dtype=torch.int32).to(device)

    def drawn(number, *shape, dtype=dtype):
        if device == "meta":
            return torch.empty(shape, dtype=dtype, device=device)
        return torch.randn(shape, generator=generator.manual_seed(number)).to(device, dtype)

    lengths = torch.tensor([*lengths, *[1] * (rows - sum(lengths))])
    last = lengths.cumsum(0).repeat_interleave(lengths)
    first, own = last - lengths.repeat_interleave(lengths), torch.arange(rows)
    if case.is_modern:
        first, last = first.maximum(own - 20), last.minimum(own + 21)
    sight = Sight(first.int().to(device), last.int().to(device), case.heads, case.head**-0.5, case.is_wide)
    site, qkv = Site(rows, seed, 3, case.rate), drawn(0, whole, 3 * width)
    added = Added(*(drawn(1 + each, case.heads, whole, 2 * reach) for each in range(case.tables)))
    out, stats = kernels.attend(qkv, sight, added, site)
    yield "attend", [out]
    *found, for_added = kernels.attend_back(
        drawn(3, whole, width), qkv, out, stats, sight, added, site, learns
    )
    yield "attend_back", [*found, *for_added]

    def normalize(has_branch, eps):
        vectors, y = drawn(4, 3 * width, dtype=torch.float32), drawn(5, whole, width) if has_branch else None
        place = site if has_branch else site._replace(rate=0.0)
        summed, out = kernels.normalize(y, drawn(6, whole, width, dtype=stream), vectors, eps, dtype, place)
        yield "normalize", [summed, out]
        adjoint = drawn(7, whole, width, dtype=out.dtype)
        carried = drawn(8, whole, width, dtype=stream) if case.is_modern and eps else None
        y_dtype = dtype if has_branch else None
        yield (
            "normalize_back",
            kernels.normalize_back(adjoint, carried, summed, vectors, eps, y_dtype, place, learns),
        )

    yield from normalize(True, 1e-5)
    if case.is_modern:
        yield from normalize(False, 1e-5)
        yield from normalize(True, None)
        angles = drawn(9, rows, case.head // 2, dtype=torch.float32)
        yield "rotate", [kernels.rotate(drawn(0, whole, 3 * width), angles.cos(), angles.sin())]
    bias, place = (
        drawn(10, case.inner * (1 + is_gated), dtype=torch.float32),
        site._replace(rate=case.rate * is_gated),
    )
    yield "activate", [kernels.activate(drawn(11, whole, len(bias)), bias, is_gated, place)]
    adjoint = drawn(12, whole, case.inner)
    yield (
        "activate_back",
        kernels.activate_back(adjoint, drawn(11, whole, len(bias)), bias, is_gated, place, learns),
    )
    yield "dropout_mask", [kernels.dropout_mask(width, site._replace(rows=rows - 3, rate=0.25))]


def assert_kernels_match_twins(case, lengths, device="cpu"):
    from simreg_kernels.encoder import fused, twins

    bound = {torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}[case.dtype]
    pairs = zip(launches(fused, case, lengths, device), launches(twins, case, lengths, device), strict=True)
    for (name, got), (_, wanted) in pairs:
        for place, (own, other) in enumerate(zip(got, wanted, strict=True)):
            assert (own is None) == (other is None), (name, place)
            if own is not None:
                assert own.dtype == other.dtype, (name, place)
                assert (own.float() - other.float()).norm() <= bound * other.float().norm(), (name, place)
