import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kernels.encoder_cases import KERNELS

ROOT = Path(__file__).parents[2]


def sanitized(kernels):
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, "-m", "tests.kernels.sanitized", kernels],
        cwd=ROOT,
        env=environment | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def test_the_sanitizer_passes_the_encoders_kernels():
    assert sanitized("encoder") == {"launched": sorted(KERNELS), "unchecked": 0}


def test_the_sanitizer_passes_every_kernel_and_catches_planted_faults():
    found, source = sanitized("loss"), (ROOT / "kernels/simreg_kernels/triton_backend/launch.py").read_text()
    assert found["launched"] == sorted(set(re.findall(r"self\._launch\(\s*(?:\w+\.)?(\w+)", source)))
    assert found["unchecked"] == 0
    assert found["planted"] == ["oob_read", "race", "oob_write"]
