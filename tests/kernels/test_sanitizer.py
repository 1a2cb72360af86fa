import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_sanitizer_passes_every_kernel_and_catches_planted_faults():
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, "-m", "tests.kernels.sanitized"],
        cwd=ROOT,
        env=environment | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    found, source = (
        json.loads(done.stdout),
        (ROOT / "kernels/simreg_kernels/triton_backend/launch.py").read_text(),
    )
    assert found["launched"] == sorted(set(re.findall(r"self\._launch\(\s*(?:\w+\.)?(\w+)", source)))
    assert found["unchecked"] == 0
    assert found["planted"] == ["oob_read", "race", "oob_write"]
