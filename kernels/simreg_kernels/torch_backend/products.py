"""Symmetric matrix products at about half the work."""

from torch import Tensor

_PANEL = 192


def lower_panels(gram: Tensor) -> list[Tensor]:
    """Bands of columns that cover the lower triangle of `gram`, and little else."""
    size = gram.shape[0]
    if size < 2 * _PANEL:
        return [gram]
    return [gram[start:, start : start + _PANEL] for start in range(0, size, _PANEL)]


def lower_gram(out: Tensor, rows: Tensor, *, accumulate: bool = False) -> None:
    """Writes the `lower_panels` of `rows @ rows.T`."""
    for index, panel in enumerate(lower_panels(out)):
        below = rows[index * _PANEL :] if index else rows
        band = below if panel is out else below[:_PANEL]
        panel.addmm_(below, band.t(), beta=int(accumulate))


def mirror(gram: Tensor) -> None:
    """Fills in what `lower_gram` left out."""
    for index, panel in enumerate(lower_panels(gram)[:-1]):
        stop = (index + 1) * _PANEL
        gram[stop - _PANEL : stop, stop:] = panel[_PANEL:].T
