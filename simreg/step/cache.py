"""Rows of a guide or of frozen layers, kept by each example's content so that later epochs skip the work."""

import pickle
from collections.abc import Callable, Hashable, Sequence
from hashlib import blake2b
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from simreg.step.batch import Batch, picker
from simreg.step.device import free_bytes
from simreg.step.rows import Rows
from simreg_kernels.peers import send

# What Python and torch spend on each small tensor, beyond its numbers.
_TENSOR_OVERHEAD_BYTES = 512
# Of the device's free memory. What the cache holds beyond that goes to the host.
_DEVICE_SHARE = 1 / 8


class RowCache:
    """Fills up and then stays as it is: under shuffling, evicting would gain nothing."""

    def __init__(self, budget_bytes: float = 0) -> None:
        self.budget_bytes = budget_bytes
        self.clear(torch.device("cpu"))

    @property
    def is_full(self) -> bool:
        return self._has_overflowed or not self.budget_bytes

    def clear(self, device: torch.device) -> None:
        self.entries: dict[Hashable, list[Tensor]] = {}
        self._used_bytes, self._has_overflowed = 0, False
        self._device_bytes = _DEVICE_SHARE * free_bytes(device)

    def rows(
        self, keys: Sequence[Hashable], compute: Callable[[list[int]], list[Rows]], device: torch.device
    ) -> list[Rows]:
        """Of each layer. `compute` gets the places of the keys that are missing."""
        found = {place: self.entries[key] for place, key in enumerate(keys) if key in self.entries}
        if missing := [place for place in range(len(keys)) if place not in found]:
            computed = compute(missing)
            self._put([keys[place] for place in missing], computed)
            if not found:
                return computed
            found |= zip(missing, _by_example(computed), strict=True)
        return [
            Rows(torch.cat([send(example, device) for example in examples]), list(map(len, examples)))
            for examples in zip(*(found[place] for place in range(len(keys))), strict=True)
        ]

    def _put(self, keys: Sequence[Hashable], layers: Sequence[Rows]) -> None:
        size = sum(rows.values.nbytes + _TENSOR_OVERHEAD_BYTES * len(keys) for rows in layers)
        self._has_overflowed |= self._used_bytes + size > self.budget_bytes
        if self.is_full:
            return
        self._used_bytes += size
        if self._used_bytes > self._device_bytes:
            # The host never reads these, and the copies back are queued behind this one.
            layers = [Rows(x.to("cpu", non_blocking=x.is_cuda), counts) for x, counts in layers]
        self.entries.update(zip(keys, _by_example(layers), strict=True))


class GuideCache(RowCache):
    """Empties itself when the guide changes."""

    def __init__(self, budget_bytes: int) -> None:
        super().__init__(budget_bytes)
        self.is_guide_fixed = False
        self._made_by: Hashable = None
        # A few values of each of the guide's tensors, and whether they have differed since. On its device.
        self._watched: list[Tensor] = []
        self._sample = self._has_moved = torch.zeros(0)

    def watch(self, keys: Sequence[Hashable], guide: nn.Module, settings: Hashable) -> None:
        """Before these keys are looked up."""
        tensors = [*guide.parameters(), *guide.buffers()]
        made_by = (settings, *((tensor.data_ptr(), tensor._version) for tensor in tensors))
        if is_new := made_by != self._made_by:
            self._watched = [*map(_last_bytes, tensors)]
        # Updates through `.data`, as in a moving average, leave the version counter alone.
        sample = _joined(self._watched)
        if not is_new:
            self._has_moved = self._has_moved | (sample != self._sample).any()
        # Reading that flag waits for the device, so it is read only when an entry is about to be used.
        if is_new or (not (self.is_guide_fixed or self.entries.keys().isdisjoint(keys)) and self._has_moved):
            self.clear(sample.device)
            self._made_by, self._sample, self._has_moved = (
                made_by,
                sample,
                sample.new_zeros((), dtype=torch.bool),
            )


def _by_example(layers: Sequence[Rows]) -> list[list[Tensor]]:
    return [*map(list, zip(*(rows.values.split(rows.counts) for rows in layers), strict=True))]


def _last_bytes(tensor: Tensor) -> Tensor:
    """A view. As bytes, tensors of any type join without a conversion, and NaN equals itself."""
    tensor = tensor.detach()
    flat = tensor.view(-1) if tensor.is_contiguous() else tensor[(-1,) * tensor.ndim].view(1)
    end = flat[-4:]
    return end.as_strided(end.shape, (1,)).view(torch.uint8)


def _joined(views: Sequence[Tensor]) -> Tensor:
    device = views[0].device if views else None
    return torch.cat([x if x.device == device else x.to(device) for x in views]) if views else torch.zeros(0)


def example_keys(batch: Batch, with_targets: bool) -> list[bytes] | None:
    """A digest of each example's content, whatever batch it comes in and however far it is padded.

    None if an input cannot be serialised. `with_targets` adds what a criterion reads.
    """
    count = len(batch)
    digests = [blake2b(digest_size=16) for _ in range(count)]
    values = {**batch.inputs, "labels": batch.labels} | (
        {"loss_inputs": batch.loss_inputs} if with_targets else {}
    )
    per_example = batch.per_example | {"labels", "loss_inputs"}
    per_token = batch.per_token | ({"labels"} if batch.has_token_labels and batch.live is not None else set())
    for name, value in sorted(values.items()):
        if isinstance(value, Tensor) and name in per_example:
            raw, shape = _raw(value), value.shape[2 if name in per_token else 1 :]
            stride = len(raw) // count
            sizes = [stride // value.shape[1] * n if name in per_token else stride for n in batch.lengths]
            parts = [raw[row * stride : row * stride + size] for row, size in enumerate(sizes)]
            name = f"{name}{tuple(shape)}{value.dtype}"
        else:
            try:
                each = (
                    [picker([row], count)(value) for row in range(count)] if name in per_example else [value]
                )
                parts = list(map(_serialised, each)) * (count // len(each))
            except (pickle.PicklingError, TypeError, AttributeError):
                return None
        for digest, part in zip(digests, parts, strict=True):
            digest.update(f"{name}:{len(part)}:".encode() + part)
    return [digest.digest() for digest in digests]


def _serialised(value: Any) -> bytes:
    """A tensor's own pickle holds its address, and so would never be found again."""
    return pickle.dumps(tree_map_only(Tensor, lambda each: (each.shape, str(each.dtype), _raw(each)), value))


def _raw(tensor: Tensor) -> bytes:
    flat = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
    buffer = bytearray(len(flat))
    if buffer:
        torch.frombuffer(buffer, dtype=torch.uint8).copy_(flat)
    return bytes(buffer)
