"""Everything that could compute the loss, behind one interface."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental import _config as shape_config

import simreg
from bench.loss import formulas, machine
from bench.loss.cases import GPU_TARGET, Case, inputs

Formula = Callable[[Tensor, Tensor], Tensor]


class Run(NamedTuple):
    forward: Callable[[], Tensor]  # One value per layer.
    leaves: list[Tensor]  # What the backward pass differentiates.


class Contender(NamedTuple):
    name: str
    formula: Callable[[Case], Formula] | None  # None for SimReg, which takes lists and the mask itself.
    dense: bool = False
    measures: tuple[str, ...] = ("coscor", "cka")
    has_gradient: bool = True
    library: str | None = None

    def prepare(self, case: Case, z: Tensor, h: Tensor, mask: Tensor | None) -> Run:
        """Gives the contender its input in the form that suits it. None of this is timed."""
        if self.formula is None:
            zs, hs = [x.detach().requires_grad_() for x in z], list(h)
            function = getattr(simreg, case.measure)
            return Run(lambda: function(zs, hs, mask), zs)
        formula, z = self.formula(case), z.detach().requires_grad_()
        return Run(lambda: formula(z, h) if mask is None else formula(z[:, mask], h[:, mask]), [z])

    def fits_a_graph(self, case: Case) -> bool:
        """A formula picks its live rows by their mask, and the libraries read their results."""
        return self.formula is None or not (case.masked or self.library)

    def flops(self, case: Case) -> int:
        """In the matrix products of forward plus backward."""
        if self.formula is None:
            return case.least_flops()
        z, h = case.widths
        per_row = case.live * (3 * z + h) if self.dense else 3 * z * z + 2 * z * h + h * h
        return 2 * case.layers * case.live * per_row


def _eager(kind: str) -> Callable[[Case], Formula]:
    return lambda case: getattr(formulas, f"{kind}_{case.measure}")


def _compiled(kind: str) -> Callable[[Case], Formula]:
    """Batches are ragged, so shapes are dynamic. The GPU target's shape gets code of its own."""
    return lambda case: _compile(_eager(kind)(case), dynamic=case != GPU_TARGET, one_layer=case.layers == 1)


@cache
def _compile(formula: Formula, dynamic: bool, one_layer: bool) -> Formula:
    shape_config.use_duck_shape = False  # Sizes that happen to be equal must not force a second compilation.
    compiled = torch.compile(formula, dynamic=dynamic, fullgraph=True)
    if dynamic:
        # The compiler tunes dynamic code for the first shape that it sees, so a typical one goes first.
        z, h, _ = inputs(Case(1024, layers=1 if one_layer else 2), machine.DEVICE, machine.DTYPE)
        torch.autograd.grad(compiled(z.requires_grad_(), h).sum(), z)
    return compiled


def _pytorch_cka(case: Case) -> Formula:
    """It does not centre the rows, so half precision would cancel every digit."""
    from_features = import_module("cka").cka_from_features
    return lambda z, h: torch.cat(
        [from_features(*pair)[0] for pair in zip(z.float(), h.float(), strict=True)]
    )


def _ckatorch(case: Case) -> Formula:
    """Its fastest form: float64, and detached. The differentiable ones multiply n × n matrices."""
    base = import_module("ckatorch").cka_base
    return lambda z, h: torch.stack([base(*pair, unbiased=True) for pair in zip(z, h, strict=True)])


SIMREG = Contender("SimReg", None)
DENSE = Contender("dense", _eager("dense"), dense=True)
COMPILED = [
    Contender("dense, compiled", _compiled("dense"), dense=True),
    Contender("d × d, compiled", _compiled("moment")),
]
CONTENDERS = [
    SIMREG,
    DENSE,
    COMPILED[0],
    Contender("d × d", _eager("moment")),
    COMPILED[1],
    Contender("pytorch-cka", _pytorch_cka, dense=True, measures=("cka",), library="cka"),
    Contender("ckatorch", _ckatorch, dense=True, measures=("cka",), has_gradient=False, library="ckatorch"),
]


def true_values(case: Case, z: Tensor, h: Tensor, mask: Tensor | None) -> Tensor:
    """The cheaper plain formula in float64."""
    formula = _eager("dense" if case.live <= sum(case.widths) else "moment")(case)
    return formula(*(x.double() if mask is None else x[:, mask].double() for x in (z, h)))
