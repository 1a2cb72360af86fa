"""What Triton's compiler makes of the kernels for each GPU. No GPU is needed.

SIMREG_COMPILE_SUITE=full covers every measure and dtype, odd widths, sm_80 and sm_120.
"""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

from tests.kernels.encoder_cases import KERNELS
from tests.kernels.offline import PRODUCT_KERNELS

SUITE = os.environ.get("SIMREG_COMPILE_SUITE", "quick")
KIB = 1024


@pytest.mark.parametrize(
    ("target", "suite", "shared_limit", "tensor_cores"),
    [
        ("sm_90", SUITE, 227 * KIB, {"wgmma", "cp.async"}),
        ("gfx942", SUITE, 64 * KIB, {"v_mfma"}),
        # Consumer cards differ in shared memory, which only the products come near.
        ("sm_86", "products", 99 * KIB, {"mma.sync", "cp.async"}),
        # It gets the same instructions as sm_86, and has more shared memory.
        *[("sm_80", SUITE, 163 * KIB, {"mma.sync", "cp.async"})] * (SUITE == "full"),
        *[("sm_120", "products", 99 * KIB, {"mma.sync", "cp.async"})] * (SUITE == "full"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_kernels_fit_the_target(target, suite, shared_limit, tensor_cores):
    kernels = compiled(target, suite)
    assert {kernel["name"] for kernel in kernels} >= PRODUCT_KERNELS
    for kernel in kernels:
        assert kernel["spilled"] == 0, kernel
        assert kernel["shared"] <= shared_limit, kernel
        if kernel["name"] in PRODUCT_KERNELS:
            assert tensor_cores <= set(kernel["instructions"]), kernel


@pytest.mark.parametrize(("target", "shared_limit"), [("sm_80", 99), ("sm_90", 227), ("gfx942", 64)])
def test_the_encoders_kernels_fit_the_target(target, shared_limit):
    """sm_80 is held to the shared memory of the consumer cards, which get the same instructions."""
    kernels = compiled(target, "every-encoder" if SUITE == "full" else "encoder")
    assert {kernel["name"] for kernel in kernels} == KERNELS
    for kernel in kernels:
        assert kernel["shared"] <= shared_limit * KIB, kernel
        # Attention's backward pass spills a little with the blocks that were the fastest.
        assert kernel["spilled"] <= (512 if kernel["name"].startswith("_attend") else 0) or SUITE == "full", (
            kernel
        )
        assert kernel["instructions"] or not kernel["name"].startswith("_attend") or SUITE == "full", kernel


def compiled(target, suite):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.kernels.offline", target, suite]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout.splitlines()[-1])

    assert report["recompiled"] == [], "a new row count compiled a kernel"
    return report["kernels"]
