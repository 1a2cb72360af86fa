"""Tensor-core arithmetic on float16 planes.

Half-precision input takes one plane. Float32 input is split into two, and three products of planes give
about 22 bits, where a TF32 product gives 11.
"""

import triton
import triton.language as tl


@triton.jit
def store_planes(at: tl.tensor, plane: tl.tensor, values: tl.tensor, SPLIT: tl.constexpr) -> tl.tensor:
    """Stores `values`, and returns their squares as `product` will form them."""
    high = values.to(tl.float16)
    tl.store(at, high)
    wide = high.to(tl.float32)
    squares = wide * wide
    if SPLIT:
        low = (values - wide).to(tl.float16)
        tl.store(at + plane, low)
        squares += 2.0 * wide * low.to(tl.float32)
    return squares


@triton.jit
def load_planes(at: tl.tensor, plane: tl.tensor, SPLIT: tl.constexpr) -> tl.tensor:
    values = tl.load(at).to(tl.float32)
    if SPLIT:
        values += tl.load(at + plane).to(tl.float32)
    return values


@triton.jit
def product(
    a: tl.tensor,
    a_offsets: tl.tensor,
    a_step: tl.tensor,
    a_plane: tl.tensor,
    b: tl.tensor,
    b_offsets: tl.tensor,
    b_step: tl.tensor,
    b_plane: tl.tensor,
    steps: tl.tensor,
    SPLIT: tl.constexpr,
) -> tl.tensor:
    """The sum of `steps` products of blocks. Padding with zeros has made masks unnecessary."""
    total = tl.zeros((a_offsets.shape[0], b_offsets.shape[1]), tl.float32)
    for _ in range(steps):
        a_high = tl.load(a + a_offsets)
        b_high = tl.load(b + b_offsets)
        if SPLIT:
            part = tl.dot(tl.load(a + a_plane + a_offsets), b_high)
            part = tl.dot(a_high, tl.load(b + b_plane + b_offsets), part)
            # Tensor cores truncate as they add, which biases a long sum. This addition rounds.
            total += tl.dot(a_high, b_high, part)
        else:
            total = tl.dot(a_high, b_high, total)
        a += a_step
        b += b_step
    return total
