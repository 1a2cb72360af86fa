"""Work that a forward pass can skip. Each saving is tried first, and kept only if it changes no result."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from simreg.errors import is_out_of_memory
from simreg.models.lower_states import Frozen, LowerStates
from simreg.models.stack import stack_of
from simreg.regularizer.layers import Layer
from simreg.regularizer.network import Network

# The relative difference that rounding explains, in float32.
_TOLERANCE = 1e-4

_Saving = Callable[[], AbstractContextManager]


class Savings:
    """Make it while the model is whole and in float32. `sample` is a batch with some padding."""

    def __init__(self, model: nn.Module, sample: dict[str, Tensor], frozen: Frozen | None = None) -> None:
        self.lower: LowerStates | None = None
        if not frozen or frozen.top_layers >= len(stack_of(model)):
            return
        agrees = partial(_agrees, model, sample, _results(model, sample, nullcontext))
        if agrees((lower := LowerStates(model, frozen)).applied):
            self.lower = lower

    @contextmanager
    def applied(self, layers: Sequence[Layer] = (), gradients: bool = False) -> Iterator[None]:
        """`layers` are those whose states, or the `gradients` at them, are read beside the logits."""
        lowest = min((each - gradients if isinstance(each, int) else -1 for each in layers), default=math.inf)
        with ExitStack() as stack:
            if self.lower and lowest >= self.lower.cut:
                stack.enter_context(self.lower.applied())
            yield


def _results(model: nn.Module, sample: dict[str, Tensor], saving: _Saving) -> list[Tensor]:
    """The logits, and the top layer's first token: a new head may show little of it."""
    states: list[Tensor] = []
    with (
        torch.no_grad(),
        Network(model, "model").evaluating(),
        saving(),
        stack_of(model)[-1].register_forward_hook(lambda *call: states.append(call[2])),
    ):
        logits = model(**sample).logits
    return [logits, *((each if isinstance(each, Tensor) else each[0])[:, 0] for each in states)]


def _agrees(model: nn.Module, sample: dict[str, Tensor], wanted: list[Tensor], saving: _Saving) -> bool:
    try:
        pairs = zip(_results(model, sample, saving), wanted, strict=True)
        return all((got - plain).norm() <= _TOLERANCE * plain.norm() for got, plain in pairs)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return False
