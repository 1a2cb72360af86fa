"""Every layer of one model against every layer of another, over more rows than fit in memory."""

from collections.abc import Sequence

import torch
from torch import Tensor

from simreg_kernels.inputs import check_layer, check_mask, flat_mask
from simreg_kernels.measures import measure_named
from simreg_kernels.streaming import StreamedMoments
from simreg_kernels.torch_backend.rows import live_rows

__all__ = ["SimilarityAccumulator"]


class SimilarityAccumulator:
    """What `coscor` or `cka` would give on all batches joined together, for each pair of layers.

    It keeps about 8 bytes times the total width of `a` times the total width of `b`, on their device,
    whatever the number of rows. The result has no gradient.

    Args:
        measure: "coscor" or "cka".
        variant: as in `coscor`.
        unbiased: as in `cka`.
    """

    def __init__(self, measure: str = "coscor", *, variant: str = "pearson", unbiased: bool = True) -> None:
        self._measure = measure_named(measure, variant, unbiased)
        self._moments: StreamedMoments | None = None
        self._layout = ""

    @property
    def count(self) -> int:
        """The live rows seen so far."""
        return 0 if self._moments is None else self._moments.count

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

        with torch.inference_mode():
            rows = [x.flatten(0, -2) for x in (*a, *b)]
            if self._moments is None:
                self._moments, self._layout = StreamedMoments(rows, len(a), self._measure), layout
            self._moments.add(rows, live_rows(flat_mask(mask)))

    def compute(self) -> Tensor:
        """The values so far, as a float64 CPU tensor of shape (layers of `a`, layers of `b`)."""
        if self._moments is None:
            raise ValueError("there is nothing to compute: call update first")
        with torch.inference_mode():
            values = self._moments.values()
        return torch.tensor(values, dtype=torch.float64, device="cpu")


def _as_layers(name: str, layers: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    if isinstance(layers, Tensor):
        return [layers]
    if not isinstance(layers, (list, tuple)):
        raise TypeError(f"{name} must be a tensor or a list of tensors, not {type(layers).__name__}")
    if not layers:
        raise ValueError(f"{name} must hold at least one layer")
    return layers
