"""A guide's rows, kept per example so that later epochs skip the guide."""

import pickle
from collections.abc import Hashable, Sequence
from hashlib import blake2b
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from simreg.regularizer.batch import Batch, picker
from simreg.regularizer.device import free_bytes
from simreg.regularizer.rows import Rows

# What Python and torch spend on each small tensor, beyond its numbers.
TENSOR_OVERHEAD_BYTES = 512
# Of the device's free memory. What the cache holds beyond that goes to the host.
_DEVICE_SHARE = 1 / 8


class FeatureCache:
    """Fills up and then stays as it is: under shuffling, evicting would gain nothing."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.used_bytes = 0
        self.is_full = budget_bytes == 0
        self.is_guide_fixed = False
        self._entries: dict[bytes, list[Tensor]] = {}
        self._made_by: Hashable = None
        # A few values of each of the guide's tensors, and whether they have differed since. On its device.
        self._watched: list[Tensor] = []
        self._sample = self._has_moved = torch.zeros(0)
        self._device_bytes = 0.0

    def look_up(self, keys: Sequence[bytes], guide: nn.Module, settings: Hashable) -> dict[int, list[Tensor]]:
        """The entries, by their place among the keys. The cache empties itself if the guide has changed."""
        tensors = [*guide.parameters(), *guide.buffers()]
        made_by = (settings, *((tensor.data_ptr(), tensor._version) for tensor in tensors))
        # Updates through `.data`, as in a moving average, leave the version counter alone.
        if made_by != self._made_by:
            self._watched = [*map(_last_bytes, tensors)]
        sample = _joined(self._watched)
        if made_by != self._made_by:
            self._start_anew(made_by, sample)
        self._has_moved = self._has_moved | (sample != self._sample).any()
        found = {place: self._entries[key] for place, key in enumerate(keys) if key in self._entries}
        # Reading that flag waits for the device, so it is read only when an entry is about to be used.
        if found and not self.is_guide_fixed and self._has_moved:
            self._start_anew(made_by, sample)
            return {}
        return found

    def put(self, keys: Sequence[bytes], layers: Sequence[Rows]) -> None:
        size = sum(rows.values.nbytes + TENSOR_OVERHEAD_BYTES * len(keys) for rows in layers)
        self.is_full = self.is_full or self.used_bytes + size > self.budget_bytes
        if self.is_full:
            return
        self.used_bytes += size
        values = [rows.values for rows in layers]
        if self.used_bytes > self._device_bytes:
            # The host never reads these, and the copies back are queued behind this one.
            values = [each.to("cpu", non_blocking=each.is_cuda) for each in values]
        pieces = [each.split(rows.counts) for each, rows in zip(values, layers, strict=True)]
        self._entries.update((key, [piece[i] for piece in pieces]) for i, key in enumerate(keys))

    def _start_anew(self, made_by: Hashable, sample: Tensor) -> None:
        self._entries, self.used_bytes, self.is_full, self._made_by = {}, 0, False, made_by
        self._sample, self._has_moved = sample, sample.new_zeros((), dtype=torch.bool)
        self._device_bytes = _DEVICE_SHARE * free_bytes(sample.device)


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
