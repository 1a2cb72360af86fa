"""Symmetric matrix products at about half the work."""

from torch import Tensor

_PANEL = 192


def lower_panels(gram: Tensor) -> list[Tensor]:
    """Bands of rows that cover the lower triangle of `gram`, and little else."""
    size = gram.shape[0]
    if size < 2 * _PANEL:
        return [gram]
    return [gram[start : start + _PANEL, : start + _PANEL] for start in range(0, size, _PANEL)]


def lower_gram(out: Tensor, rows: Tensor, *, accumulate: bool = False) -> None:
    """Writes the `lower_panels` of `rows @ rows.T`."""
    for panel in lower_panels(out):
        height, stop = panel.shape
        panel.addmm_(rows[stop - height : stop], rows[:stop].T, beta=int(accumulate))


def mirror(gram: Tensor) -> None:
    """Fills in what `lower_gram` left out."""
    for panel in lower_panels(gram)[1:]:
        height, stop = panel.shape
        gram[: stop - height, stop - height : stop] = panel[:, : stop - height].T
