"""Symmetric matrix products at about half the work."""

from torch import Tensor


def lower_panels(gram: Tensor) -> list[Tensor]:
    """Bands of columns that cover the lower triangle of `gram`, and little else."""
    size = gram.shape[0]
    if size < 256:
        return [gram]
    # Narrow bands waste less above the diagonal, and wide ones multiply faster.
    width = 64 if size < 512 else 128 if size < 1024 else 192
    return [gram[start:, start : start + width] for start in range(0, size, width)]


def lower_gram(out: Tensor, rows: Tensor, *, accumulate: bool = False) -> None:
    """Writes the `lower_panels` of `rows @ rows.T`."""
    for panel in lower_panels(out):
        height, width = panel.shape
        below = rows if panel is out else rows[-height:]
        panel.addmm_(below, (rows if panel is out else below[:width]).t(), beta=int(accumulate))


def mirror(gram: Tensor) -> None:
    """Fills in what `lower_gram` left out."""
    for panel in lower_panels(gram)[:-1]:
        height, width = panel.shape
        gram[-height : width - height, width - height :] = panel[width:].T
