"""Launches every kernel under ttsem, which executes Triton's IR and stops at a stray access or a race."""

import json
import sys

import torch
import triton
import triton.language as tl
from ttsem import sanitize

import simreg_kernels.triton_backend as backend
from simreg_kernels.measures import Measure
from tests.kernels.encoder_cases import Case, assert_kernels_match_twins
from tests.kernels.oracle import assert_matches, random_mask, related

# No size is a multiple of a block, and each case has several programs on one tensor.
CASES = [
    ("tiles", Measure.PEARSON, torch.float32, 150, True),
    ("tiles", Measure.UNBIASED_CKA, torch.bfloat16, 70, False),
    ("moments", Measure.PEARSON, torch.bfloat16, 300, True),
    ("moments", Measure.UNBIASED_CKA, torch.float32, 300, False),
]


@triton.jit
def reads_past_the_end(source, target, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + places, tl.load(source + places + 1))


@triton.jit
def writes_one_place_twice(source, target, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    tl.store(target + places, tl.load(source + tl.program_id(0) * BLOCK + places))


def fault_of(launch):
    try:
        launch()
    except sanitize.KernelFault as error:
        return error.fault.kind
    return None


def encoder():
    """With the real blocks, which neither a head nor a width fills."""
    launched = set()
    with sanitize.session(cuda_is_cpu=False) as session:
        run = triton.JITFunction.run
        triton.JITFunction.run = lambda self, *a, **k: launched.add(self.__name__) or run(self, *a, **k)
        assert_kernels_match_twins(Case(1, 12, 20, tables=2), [3, 40, 1, 20])
        assert_kernels_match_twins(Case(2, 6, 20, torch.float16, is_wide=True, is_modern=True), [70, 58])
        json.dump({"launched": sorted(launched), "unchecked": session.races_unchecked}, sys.stdout)


def loss():
    # The sanitizer takes the interpreter's place.
    backend._INTERPRETED, launched, rows = True, set(), torch.arange(32.0)
    with sanitize.session(cuda_is_cpu=False) as session:
        run = triton.JITFunction.run
        triton.JITFunction.run = lambda self, *a, **k: launched.add(self.__name__) or run(self, *a, **k)
        for route, measure, dtype, count, is_masked in CASES:
            mask = random_mask(count, share=0.9) if is_masked else None
            assert_matches(*related(count, 24, 140, dtype=dtype), mask, measure, ("triton", route))
        found = {"launched": sorted(launched), "unchecked": session.races_unchecked}
        found["planted"] = [
            fault_of(lambda kernel=kernel: kernel[(2,)](rows, torch.empty(32), 16))
            for kernel in (reads_past_the_end, writes_one_place_twice)
        ]
        # And one in our own: a buffer of sums that is too short.
        empty = backend.Call._empty
        backend.Call._empty = lambda self, size, *rest: empty(self, size if rest else size // 4, *rest)
        found["planted"].append(
            fault_of(lambda: assert_matches(*related(70), None, Measure.PEARSON, ("triton", "tiles")))
        )
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    {"loss": loss, "encoder": encoder}[sys.argv[1]]()
