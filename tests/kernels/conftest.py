import pytest
import torch

pytest.register_assert_rewrite("tests.kernels.oracle")


@pytest.fixture(params=["torch", "triton"])
def backend(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    return request.param


@pytest.fixture(params=["tiles", "moments"])
def path(request, backend):
    """A fused backend and a route."""
    return backend, request.param


@pytest.fixture(autouse=True)
def poisoned_memory():
    """Fresh tensors hold NaN, so that reading one before it is written shows in the result."""
    if torch.cuda.is_available():
        # Deterministic mode would refuse cuBLAS. The allocator hands these blocks out again instead.
        blocks = [torch.full((size,), torch.nan, device="cuda") for size in (2**17,) * 8 + (2**24,)]
        del blocks
        yield
        return
    torch._C._set_deterministic_algorithms(True)
    yield
    torch._C._set_deterministic_algorithms(False)


@pytest.fixture
def small_chunks(monkeypatch):
    """Both backends work through 128 rows at a time, so that a small batch takes several chunks."""
    for module in ("torch_backend.rows", "triton_backend.layout"):
        monkeypatch.setattr(f"simreg_kernels.{module}._MIN_CHUNK_ROWS", 128)
        monkeypatch.setattr(f"simreg_kernels.{module}._CHUNK_ELEMENTS", 1)
