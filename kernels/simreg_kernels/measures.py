"""The four measures, told apart by how each centres a similarity matrix."""

from enum import IntEnum

from simreg_kernels.inputs import check_choice

# Variation within this many rounding steps of the working precision counts as none.
ROUNDING_STEPS = 16
# Unbiased CKA cancels most digits where a row lies so many times the median distance from the mean.
# Among up to twice as many rows, it would draw the mean along and hide.
DOMINANT = 10


class Measure(IntEnum):
    """A cosine between two centred similarity matrices."""

    PEARSON = 0
    FROBENIUS = 1
    UNBIASED_CKA = 2
    PLAIN_CKA = 3

    @property
    def unit_rows(self) -> bool:
        """Whether the matrix holds cosines rather than dot products."""
        return self in (Measure.PEARSON, Measure.FROBENIUS)

    @property
    def drops_diagonal(self) -> bool:
        return self in (Measure.PEARSON, Measure.UNBIASED_CKA)

    @property
    def min_rows(self) -> int:
        """With fewer rows the centred matrix is zero or undefined."""
        return {Measure.PEARSON: 3, Measure.UNBIASED_CKA: 4}.get(self, 2)


def measure_named(name: str, variant: str = "pearson", unbiased: bool = True) -> Measure:
    """The measure behind the public options."""
    check_choice("measure", name, ("coscor", "cka"))
    check_choice("variant", variant, ("pearson", "frobenius"))
    if name == "cka":
        return Measure.UNBIASED_CKA if unbiased else Measure.PLAIN_CKA
    return Measure.PEARSON if variant == "pearson" else Measure.FROBENIUS
