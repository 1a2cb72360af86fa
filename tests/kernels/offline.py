"""Compiles the kernels for a GPU that is not there, and prints what the compiler made of each as JSON.

Run as `python -m tests.kernels.offline TARGET SUITE` without TRITON_INTERPRET. The real host code runs on
meta tensors and every launch becomes a compilation, so arguments are specialised as in a real launch.
"""

import json
import re
import subprocess
import sys
import tempfile
from itertools import product

import torch
import triton
from triton.backends.compiler import GPUTarget

from simreg_kernels.backends import Options
from simreg_kernels.encoder import fused
from simreg_kernels.measures import Measure
from simreg_kernels.triton_backend.launch import Call
from simreg_kernels.triton_backend.launcher import Launcher
from tests.kernels.encoder_cases import Case, launches

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_86": GPUTarget("cuda", 86, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "sm_120": GPUTarget("cuda", 120, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}

# Each case is a measure, a dtype, whether there is a mask, and the two widths.
QUICK = [
    (Measure.PEARSON, torch.bfloat16, True, (768, 768)),
    (Measure.UNBIASED_CKA, torch.float32, False, (768, 768)),
]
SUITES = {
    "quick": QUICK,
    "products": QUICK,
    "full": [
        *((measure, torch.bfloat16, measure.unit_rows, (768, 768)) for measure in Measure),
        *((measure, torch.float32, not measure.drops_diagonal, (768, 768)) for measure in Measure),
        (Measure.PEARSON, torch.float16, False, (768, 768)),
        (Measure.PEARSON, torch.float32, True, (50, 4099)),
        (Measure.UNBIASED_CKA, torch.float16, True, (1, 50)),
    ],
}
PRODUCT_KERNELS = {"rsm_tiles", "add_moments", "apply_factor"}

# The published sizes: bert-base, DeBERTa-v3-base and ModernBERT-base.
BERT, DEBERTA, MODERN = Case(12, 64, 3072), Case(12, 64, 3072, tables=2), Case(12, 64, 1152, is_modern=True)
ENCODER_SUITES = {
    "encoder": [BERT, DEBERTA, MODERN._replace(is_dual=False, is_wide=True, rate=0.0)],
    "every-encoder": [
        *(
            case._replace(is_dual=is_dual, is_wide=is_wide)
            for case, is_dual, is_wide in product(
                [BERT, DEBERTA, DEBERTA._replace(tables=1), MODERN, Case(12, 32, 1536), Case(16, 64, 4096)],
                *[(False, True)] * 2,
            )
        ),
        BERT._replace(dtype=torch.float16, is_dual=False, rate=0.0, learns=False),
        BERT._replace(dtype=torch.float32),
        Case(12, 26, 1200),
        Case(32, 128, 16384),
    ],
}

# Row counts on each route, and in one chunk or many, that Triton would specialise differently.
FIRST_COUNTS = (100, 9000)
LATER_COUNTS = (0, 1, 2, 16, 127, 128, 1000, 1025, 4096, 8192, 8193, 81920, 131072)


class AbsentGpu:
    def __init__(self, target):
        self.target = target

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def run_case(count, measure, dtype, masked, widths):
    zs, hs = ([torch.empty(count, width, dtype=dtype, device="meta")] * 3 for width in widths)
    mask = torch.empty(count, dtype=torch.bool, device="meta") if masked else None
    options = Options(measure, "auto", z_grad=True, h_grad=True)
    values, state = Call(zs, hs, options).forward(mask)
    Call(zs, hs, options).backward(values, state)
    # Copied, these must get the strides that a longer slice of them gets.
    by_column = [torch.empty(widths[0], 2**18, dtype=dtype, device="meta").T[:count]] * 3
    Call(by_column, hs, options).forward(mask)


def run_encoder_case(count, case):
    for _ in launches(fused, case, [count], "meta", reach=64 if count < 1000 else 512):
        pass


def describe(kernel):
    if "amdgcn" in kernel.asm:
        code = kernel.asm["amdgcn"]
        registers = re.search(r"\.vgpr_count:\s+(\d+)", code)[1]
        spilled = re.search(r"\.private_segment_fixed_size:\s+(\d+)", code)[1]
    else:
        code = kernel.asm["ptx"]
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            cubin.write(kernel.asm["cubin"])
            cubin.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
            usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        registers, spilled = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    return {
        "name": kernel.name,
        "registers": int(registers),
        "spilled": int(spilled),
        "shared": kernel.metadata.shared,
        "instructions": [word for word in ("wgmma", "mma.sync", "v_mfma", "cp.async") if word in code],
    }


def main(target, suite):
    triton.runtime.driver.set_active(AbsentGpu(TARGETS[target]))
    compiled, by_key, keys = {}, {}, []
    launch, call = triton.JITFunction.run, Launcher.__call__

    def noted(self, kernel, *grid, **arguments):
        keys[:] = self, kernel.__name__, arguments.get("side")
        call(self, kernel, *grid, **arguments)

    def compile_only(self, *args, warmup, **kwargs):
        if suite != "products" or self.__name__ in PRODUCT_KERNELS:
            kernel = launch(self, *args, warmup=True, **kwargs)
            compiled[kernel.hash] = kernel
            if keys:
                assert by_key.setdefault((*keys,), kernel.hash) == kernel.hash, "a launcher would mix two up"

    def run_suite(counts):
        for count in counts:
            for case in SUITES.get(suite, ()):
                run_case(count, *case)
            for case in ENCODER_SUITES.get(suite, ()):
                run_encoder_case(min(max(count, 1), 8193), case)

    triton.JITFunction.run, Launcher.__call__ = compile_only, noted
    run_suite(FIRST_COUNTS)
    first = dict(compiled)
    run_suite(LATER_COUNTS)
    recompiled = [kernel.name for key, kernel in compiled.items() if key not in first]
    print(json.dumps({"kernels": [describe(kernel) for kernel in first.values()], "recompiled": recompiled}))


if __name__ == "__main__":
    main(*sys.argv[1:])
