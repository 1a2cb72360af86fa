"""Tensor-core arithmetic in float16. Float32 input is split, for about 22 bits where TF32 gives 11.

high = float16(x)        low = float16(x − high)        lhs rhs ≈ high high + high low + low high
"""

import triton
import triton.language as tl


@triton.jit
def store_split(at: tl.tensor, to_low: tl.tensor, values: tl.tensor, SPLIT: tl.constexpr) -> tl.tensor:
    """Stores `values`, and returns their squares as `product` will form them."""
    high = values.to(tl.float16)
    tl.store(at, high)
    wide = high.to(tl.float32)
    squares = wide * wide
    if SPLIT:
        low = (values - wide).to(tl.float16)
        tl.store(at + to_low, low)
        squares += 2.0 * wide * low.to(tl.float32)
    return squares


@triton.jit
def load_split(at: tl.tensor, to_low: tl.tensor, SPLIT: tl.constexpr, inside: tl.tensor) -> tl.tensor:
    values = tl.load(at, inside, other=0.0).to(tl.float32)
    if SPLIT:
        values += tl.load(at + to_low, inside, other=0.0).to(tl.float32)
    return values


@triton.jit
def product(
    lhs: tl.tensor,
    lhs_offsets: tl.tensor,
    lhs_step: tl.tensor,
    lhs_to_low: tl.tensor,
    rhs: tl.tensor,
    rhs_offsets: tl.tensor,
    rhs_step: tl.tensor,
    rhs_to_low: tl.tensor,
    steps: tl.tensor,
    SPLIT: tl.constexpr,
) -> tl.tensor:
    """The sum of `steps` products of blocks. Padding with zeros has made masks unnecessary."""
    total = tl.zeros((lhs_offsets.shape[0], rhs_offsets.shape[1]), tl.float32)
    for _ in range(steps):
        lhs_high = tl.load(lhs + lhs_offsets)
        rhs_high = tl.load(rhs + rhs_offsets)
        if SPLIT:
            small_terms = tl.dot(tl.load(lhs + lhs_to_low + lhs_offsets), rhs_high)
            small_terms = tl.dot(lhs_high, tl.load(rhs + rhs_to_low + rhs_offsets), small_terms)
            # Tensor cores truncate as they add, which biases a long sum. This addition rounds.
            total += tl.dot(lhs_high, rhs_high, small_terms)
        else:
            total = tl.dot(lhs_high, rhs_high, total)
        lhs += lhs_step
        rhs += rhs_step
    return total
