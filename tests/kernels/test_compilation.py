"""What Triton's compiler makes of the kernels for each GPU. No GPU is needed.

SIMREG_COMPILE_SUITE=full covers every measure and dtype, odd widths, sm_80 and sm_120.
"""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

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
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.kernels.offline", target, suite]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout.splitlines()[-1])

    assert report["recompiled"] == [], "a new row count compiled a kernel"
    assert {kernel["name"] for kernel in report["kernels"]} >= PRODUCT_KERNELS
    for kernel in report["kernels"]:
        assert kernel["spilled"] == 0, kernel
        assert kernel["shared"] <= shared_limit, kernel
        if kernel["name"] in PRODUCT_KERNELS:
            assert tensor_cores <= set(kernel["instructions"]), kernel
