"""The memory that a step would hold on a GPU, counted without one: python -m bench.step.memory

Each step runs on tensors that have shapes and no values, and their bytes are added up as they come and go.
That takes in the weights, the guide and AdamW's state, and not cuBLAS's workspace or the allocator's slack.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
import triton
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.initialization import no_init_weights

from bench.step.workload import SHAPES, Batch, Shape, build_batch, build_model
from simreg.step.owned import OwnedRegularizer
from simreg.step.packed.runner import Runner
from simreg_kernels import triton_backend

_META, _BATCHES = torch.device("meta"), 20


class _Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._held: dict[StorageWeakRef, int] = {}
        self._bound = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.namespace != "prim":
            self.add(*tree_leaves(result))
        return result

    def add(self, *values: Any) -> None:
        for storage in (each.untyped_storage() for each in values if isinstance(each, Tensor)):
            if storage.device == _META and (key := StorageWeakRef(storage)) not in self._held:
                self._held[key] = storage.nbytes()
                self._bound += storage.nbytes()
        if self._bound > self.peak:
            self._held = {key: size for key, size in self._held.items() if not key.expired()}
            self._bound = sum(self._held.values())
            self.peak = max(self.peak, self._bound)


def textbook_plain_bytes(shape: Shape, batch: Batch) -> int:
    """Under autocast. A GPU's dropout keeps a byte an entry, and its attention keeps no scores."""

    def dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        return torch.native_dropout(x, p, training)[0] if p else x

    def attention(q: Tensor, k: Tensor, v: Tensor, attn_mask: Any = None, **_: Any) -> Tensor:
        mask = None if attn_mask is None else attn_mask.to(q.dtype)
        return torch._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=mask)[0]

    gpu_like = mock.patch.multiple(F, dropout=dropout, scaled_dot_product_attention=attention)
    with FakeTensorMode(allow_non_fake_inputs=True) as fake, gpu_like, torch.jit.optimized_execution(False):
        model, inputs = _uninitialized(shape).train(), {x: fake.from_tensor(batch[x]) for x in batch}
        labels = inputs.pop("labels")
        with _Tally() as tally:
            tally.add(*model.parameters(), *(moments := _moments(model)))
            with torch.autocast("cpu", torch.bfloat16):
                loss = F.cross_entropy(model(**inputs).logits.float(), labels)
            loss.backward()
    del moments
    return tally.peak


def packed_bytes(shape: Shape, batch: Batch, target: str, recomputes: bool = False) -> int:
    """The trainer's step in bf16, once its guide has left the device."""
    model, guide = (build_model(shape, seed, _META) for seed in (0, 1))
    own = {} if target == "plain" else {"target": target, "copy_head": False}
    regularizer = OwnedRegularizer(
        model.train(), [guide] if own else [], step="packed", backend="triton", **own,
        keep_bytes=0 if recomputes else float("inf"),
        fast_paths=mock.Mock(), chunk_factor=1, reads_late=True, tell=print,
    )  # fmt: skip
    with _without_values(), _Tally() as tally:
        tally.add(*model.parameters(), *guide.parameters(), *(moments := _moments(model)))
        # Its weights would go to the host, where nothing is counted.
        guide.cpu = lambda: [setattr(each, "data", each.new_empty(0)) for each in guide.parameters()]
        regularizer.prepare({bool(own): batch})
        if not own:
            guide.cpu()
        tally.peak = 0
        regularizer.take(batch, bool(own), mock.Mock(), adopt=lambda _: None)
    del moments
    return tally.peak


def _uninitialized(shape: Shape) -> torch.nn.Module:
    with no_init_weights():
        return build_model(shape, 0, torch.device("cpu"))


def _moments(model: torch.nn.Module) -> list[Tensor]:
    return [torch.empty_like(each) for each in model.parameters() for _ in range(2)]


@contextmanager
def _without_values() -> Iterator[None]:
    start = Runner.__init__

    def in_bf16(runner: Runner, *arguments: Any, **options: Any) -> None:
        start(runner, *arguments[:-1], torch.bfloat16, **options)
        runner._free_bytes = 2**60

    def segment_sums(x: Tensor, _: str, lengths: Tensor, unsafe: bool) -> Tensor:
        return x.new_empty(len(lengths), x.shape[1])

    with (
        mock.patch.object(triton.KernelInterface, "__getitem__", lambda *_: lambda *_, **__: None),
        mock.patch.object(triton_backend, "_INTERPRETED", True),
        mock.patch.object(torch, "segment_reduce", segment_sums),
        mock.patch.multiple(Runner, __init__=in_bf16, check=lambda *_: False),
    ):
        yield


def fullest(shape: Shape) -> list[Batch]:
    """Of the timed benchmark's batches: the widest, which pads the most, and the one with the most tokens."""
    batches = [build_batch(shape, seed) for seed in range(_BATCHES)]
    return [
        max(batches, key=lambda x, size=size: size(x["attention_mask"])) for size in (torch.numel, torch.sum)
    ]


if __name__ == "__main__":
    print("| MiB | Textbook, plain | Plain | Representations | Gradients | Gradients, recomputing |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in ("base", "deberta", "modernbert", "mpnet"):
        widest, longest = fullest(shape := SHAPES[name])
        plain = textbook_plain_bytes(shape, widest)
        cases = ("plain",), ("representations",), ("gradients",), ("gradients", True)
        cells = (f"{packed_bytes(shape, longest, *each) / 2**20:,.0f}" for each in cases)
        print(f"| {name} | {plain / 2**20:,.0f} | {' | '.join(cells)} |", flush=True)
