"""A snapshot of torch's generators, so that a replay draws the same dropout masks."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


class RandomState:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._host_state = torch.get_rng_state()
        self._device_state = (
            None if device.type in ("cpu", "meta") else torch.get_device_module(device).get_rng_state(device)
        )

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Go back to this state, then return to the present one so that no later step repeats a mask."""
        present = RandomState(self._device)
        self._apply()
        try:
            yield
        finally:
            present._apply()

    def _apply(self) -> None:
        torch.set_rng_state(self._host_state)
        if self._device_state is not None:
            torch.get_device_module(self._device).set_rng_state(self._device_state, self._device)
