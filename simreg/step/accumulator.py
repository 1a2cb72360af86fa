"""Every layer of one model against every layer of another, over more rows than fit in memory."""

from collections.abc import Sequence

import torch
from torch import Tensor

from simreg_kernels.inputs import check_layer, check_mask, flat_mask
from simreg_kernels.measures import measure_named
from simreg_kernels.streaming import StreamedMoments, values_by_tiles
from simreg_kernels.torch_backend.rows import live_rows

__all__ = ["SimilarityAccumulator"]


class SimilarityAccumulator:
    """What `coscor` or `cka` would give on all batches joined together, for each pair of layers.

    It keeps at most about 8 bytes times the total width of `a` times the total width of `b`, on their device,
    whatever the number of rows. The result has no gradient.

    Args:
        measure: "coscor" or "cka".
        variant: as in `coscor`.
        unbiased: as in `cka`.
    """

    def __init__(self, measure: str = "coscor", *, variant: str = "pearson", unbiased: bool = True) -> None:
        self._measure = measure_named(measure, variant, unbiased)
        self._moments: StreamedMoments | None = None
        # The batches themselves, for as long as they are smaller than their moments and quicker to compare.
        self._held: list[list[Tensor]] = []
        self._layout, self._split, self._count = "", 0, 0

    @property
    def count(self) -> int:
        """The live rows seen so far."""
        return self._count

    def update(
        self, a: Tensor | Sequence[Tensor], b: Tensor | Sequence[Tensor], mask: Tensor | None = None
    ) -> None:
        """Adds a batch. `a` and `b` are each a layer of shape (..., width), or a list of such layers."""
        check_mask(mask)
        a, b = _as_layers("a", a), _as_layers("b", b)
        for side, layers in (("a", a), ("b", b)):
            for index, x in enumerate(layers):
                check_layer(f"{side}[{index}]", x, a[0], mask)
                if x.shape[:-1] != a[0].shape[:-1]:
                    raise ValueError(
                        f"a[0] and {side}[{index}] must agree in every dimension but the last: "
                        f"got {tuple(a[0].shape)} and {tuple(x.shape)}"
                    )
        layout = f"widths {[x.shape[-1] for x in a]} and {[x.shape[-1] for x in b]} on {a[0].device}"
        if self._layout not in ("", layout):
            raise ValueError(f"every batch must match the first, which had {self._layout}: got {layout}")

        self._layout, self._split = layout, len(a)
        a_width, b_width = (sum(x.shape[-1] for x in side) for side in (a, b))
        with torch.inference_mode():
            live, rows = live_rows(flat_mask(mask)), [x.flatten(0, -2) for x in (*a, *b)]
            rows = rows if live is None else [x[live] for x in rows]
            self._count += len(rows[0])
            if self._count <= a_width * b_width / (a_width + b_width):
                self._held.append([x.clone() for x in rows])
                return
            self._held.append(rows)
            self._moments = self._moments or StreamedMoments(self._held[0], len(a), self._measure)
            while self._held:
                self._moments.add(self._held.pop(0))

    def compute(self) -> Tensor:
        """The values so far, as a float64 CPU tensor of shape (layers of `a`, layers of `b`)."""
        if not self._layout:
            raise ValueError("there is nothing to compute: call update first")
        with torch.inference_mode():
            if self._moments:
                values = self._moments.values()
            else:
                layers = [torch.cat(batches) for batches in zip(*self._held, strict=True)]
                values = values_by_tiles(layers, self._split, self._measure)
        return torch.tensor(values, dtype=torch.float64, device="cpu")


def _as_layers(name: str, layers: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    if isinstance(layers, Tensor):
        return [layers]
    if not isinstance(layers, (list, tuple)):
        raise TypeError(f"{name} must be a tensor or a list of tensors, not {type(layers).__name__}")
    if not layers:
        raise ValueError(f"{name} must hold at least one layer")
    return layers
