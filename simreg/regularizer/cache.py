"""A guide's rows, kept per example in host memory so that later epochs skip the guide."""

from collections.abc import Hashable, Sequence
from hashlib import blake2b

import torch
from torch import Tensor, nn

from simreg.regularizer.batch import Batch
from simreg.regularizer.rows import Rows

# What Python and torch spend on each small tensor, beyond its numbers.
_TENSOR_OVERHEAD_BYTES = 512


class FeatureCache:
    """Fills up and then stays as it is: under shuffling, evicting would gain nothing."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.used_bytes = 0
        self.is_full = budget_bytes == 0
        self._entries: dict[bytes, list[Tensor]] = {}
        self._made_by: Hashable = None

    def drop_if_changed(self, guide: nn.Module, settings: Hashable) -> None:
        tensors = [*guide.parameters(), *guide.buffers()]
        # Updates through `.data`, as in a moving average, leave the version counter alone.
        samples = [tensor.detach().reshape(-1)[-4:].float() for tensor in tensors]
        sample = _raw(torch.cat([part.to(samples[0].device) for part in samples])) if samples else b""
        made_by = (settings, sample, *((tensor.data_ptr(), tensor._version) for tensor in tensors))
        if made_by != self._made_by:
            self._entries, self.used_bytes, self.is_full, self._made_by = {}, 0, False, made_by

    def get(self, key: bytes) -> list[Tensor] | None:
        return self._entries.get(key)

    def put(self, keys: Sequence[bytes], layers: Sequence[Rows]) -> None:
        size = sum(rows.values.nbytes + _TENSOR_OVERHEAD_BYTES * len(keys) for rows in layers)
        self.is_full = self.is_full or self.used_bytes + size > self.budget_bytes
        if not self.is_full:
            self.used_bytes += size
            pieces = [rows.values.cpu().split(rows.counts) for rows in layers]
            self._entries.update((key, [piece[i] for piece in pieces]) for i, key in enumerate(keys))


def example_keys(batch: Batch) -> list[bytes]:
    """A digest of each example's content, whatever batch it comes in and however far it is padded."""
    digests = [blake2b(digest_size=16) for _ in range(len(batch))]
    width = None if batch.live is None else batch.live.shape[1]
    for name, value in sorted({**batch.inputs, "labels": batch.labels}.items()):
        if not isinstance(value, Tensor) or value.ndim == 0 or len(value) != len(batch):
            shared = _raw(value) if isinstance(value, Tensor) else repr(value).encode()
            parts = [shared] * len(batch)
        else:
            raw, per_token = _raw(value), value.ndim > 1 and value.shape[1] == width
            stride = len(raw) // len(batch)
            sizes = [stride // value.shape[1] * n if per_token else stride for n in batch.lengths]
            parts = [raw[row * stride : row * stride + size] for row, size in enumerate(sizes)]
        for digest, part in zip(digests, parts, strict=True):
            digest.update(f"{name}:{len(part)}:".encode() + part)
    return [digest.digest() for digest in digests]


def _raw(tensor: Tensor) -> bytes:
    flat = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
    buffer = bytearray(len(flat))
    if buffer:
        torch.frombuffer(buffer, dtype=torch.uint8).copy_(flat)
    return bytes(buffer)
