"""Work on one buffer, replayed as CUDA graphs. Nothing else knows of graphs.

Work is a generator. Where it yields tensors the graph is cut, and a function of the caller's runs between the
pieces, free to wait or to talk to other ranks. Its answers are shaped as the first of those tensors.
"""

import gc
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from simreg.errors import is_out_of_memory

Tensors = list[Tensor]
Pieces = Generator[Tensors, Tensors, Tensors]
Between = Callable[[Tensors], Tensors]

_TOLERANCE = 1e-2


class Work(Protocol):
    """Its `kind` and `shape` hold every value of Python's that it reads, since a graph freezes those."""

    @property
    def kind(self) -> Hashable: ...

    @property
    def shape(self) -> Hashable: ...

    @property
    def size(self) -> int:
        """Its memory grows with this."""

    def __call__(self, buffer: Tensor) -> Pieces: ...

    def rehearsal(self, buffer: Tensor) -> Between:
        """What runs at a cut when the work is only tried, which other ranks do not wait for."""

    def take_effects(self) -> Tensor:
        """A digest of what the work wrote beside its results, which is then spoilt."""


def run_eagerly(pieces: Pieces, between: Between) -> Tensors:
    try:
        asked = next(pieces)
        while True:
            answers, asked = between(asked), []
            asked = pieces.send(answers)
    except StopIteration as end:
        return end.value


class _Replay(NamedTuple):
    buffer: Tensor
    # Each graph, and what it leaves: tensors for the function between, or from the last graph the results.
    pieces: list[tuple[Any, Tensors]]

    def __call__(self, buffer: Tensor, between: Between) -> Tensors:
        self.buffer.copy_(buffer)
        for graph, asked in self.pieces[:-1]:
            graph.replay()
            answers = between(asked)
            torch._foreach_copy_(asked[: len(answers)], answers)
        graph, results = self.pieces[-1]
        graph.replay()
        # The next replay of any graph in the pool may overwrite them.
        return [each.clone() for each in results]


class Graphs:
    """All in one memory pool. It stays smallest if the largest work comes first, so that starts it anew."""

    def __init__(self, device: torch.device, tell: Callable[[str], None]) -> None:
        self._stream, self._tell, self.has_failed = _side_stream(device), tell, False
        self._largest: dict[Hashable, int] = {}
        self.clear()

    def __call__(self, work: Work, buffer: Tensor, between: Between) -> Tensors:
        key = work.kind, work.shape
        if key not in self._replays and not self.has_failed:
            try:
                self._add(work, buffer)
            except RuntimeError as error:
                self.clear()
                if is_out_of_memory(error):
                    raise
                self.has_failed = True
                # The end of a spoilt capture says only that something went before.
                cause = str(error.__context__ or error).partition("\n")[0]
                self._tell(f"The packed step runs without CUDA graphs: {cause}")
        return run_eagerly(work(buffer), between) if self.has_failed else self._replays[key](buffer, between)

    def clear(self) -> None:
        self._replays: dict[Hashable, _Replay] = {}
        # What passes through a cut. All graphs share it, or each would pin its own in the pool.
        self._lent: dict[Hashable, Tensor] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def _add(self, work: Work, given: Tensor) -> None:
        is_first, buffer = work.kind not in self._largest, given.clone()
        if work.size > self._largest.get(work.kind, work.size):
            self.clear()
            torch.cuda.empty_cache()
        with self._on_side_stream():
            if is_first:
                # Libraries set themselves up in a first call. Its memory would be of no use to the pool.
                wanted = [*run_eagerly(work(buffer), work.rehearsal(buffer)), work.take_effects()]
                torch.cuda.empty_cache()
            replay = _Replay(buffer, [*self._captured(work(buffer))])
            if is_first:
                got = [*replay(given, work.rehearsal(buffer)), work.take_effects()]
                if not all(map(_agree, got, wanted)):
                    raise RuntimeError("a replay gave another result than an eager run.")
        self._replays[work.kind, work.shape] = replay
        self._largest[work.kind] = max(work.size, self._largest.get(work.kind, 0))

    def _captured(self, pieces: Pieces) -> Iterator[tuple[Any, Tensors]]:
        left: Any = None
        is_last = False
        while not is_last:
            with self._capturing() as graph:
                try:
                    left = [self._lend(*each) for each in enumerate(pieces.send(left))]
                except StopIteration as end:
                    left, is_last = end.value, True
            yield graph, left

    def _lend(self, place: int, tensor: Tensor) -> Tensor:
        key, size = (place, tensor.dtype), tensor.numel()
        if key not in self._lent or len(self._lent[key]) < size:
            self._lent[key] = tensor.new_empty(size)
        return self._lent[key][:size].view_as(tensor).copy_(tensor)

    @contextmanager
    def _capturing(self) -> Iterator[Any]:
        """Not `torch.cuda.graph`, which waits for the device."""
        graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
        # Other threads, such as NCCL's or a data loader's, may go on using the device.
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        # Collecting another graph would spoil the capture.
        gc.disable()
        try:
            yield graph
        finally:
            try:
                graph.capture_end()
            except RuntimeError:
                self._mend_after_capture()
                raise
            finally:
                if collects:
                    gc.enable()

    def _mend_after_capture(self) -> None:
        """A spoilt one leaves the allocator on its pool, and torch's generator refusing to draw."""
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self._pool)
        with suppress(RuntimeError):
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(capture_error_mode="thread_local")
            torch.zeros(1, device="cuda")
            graph.capture_end()

    @contextmanager
    def _on_side_stream(self) -> Iterator[None]:
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)


@cache
def _side_stream(device: torch.device) -> "torch.cuda.Stream":
    """One for all, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)


def _agree(got: Tensor, wanted: Tensor) -> bool:
    """A result that is not finite is for the trainer to report."""
    got, wanted = got.double(), wanted.double()
    return bool(~wanted.isfinite().all() | ((got - wanted).norm() <= _TOLERANCE * wanted.norm()))
