import gc
import os
from contextlib import nullcontext
from importlib.util import find_spec

import pytest
import torch

from bench import interpreter

# Triton reads this when a kernel is defined, so it must be set before any is imported.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

# The tests in these folders make hundreds of runs and only those marked `drawn` look at a figure.
_UNDRAWN = {"groups", "mend", "models", "safety", "scale", "trainer"}


def pytest_collection_finish():
    """DeepSpeed collects garbage at every stage, and need not walk all that was imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def figures_left_undrawn(request, monkeypatch):
    if request.path.parent.name in _UNDRAWN and not request.node.get_closest_marker("drawn"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture(autouse=True)
def quicker_interpreter():
    is_interpreted = os.environ.get("TRITON_INTERPRET") == "1" and find_spec("triton")
    with interpreter.quickened() if is_interpreted else nullcontext():
        yield
