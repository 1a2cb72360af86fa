"""Trying a network in some way and comparing the results, without leaving a trace on it."""

import random
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from simreg.errors import is_out_of_memory
from simreg.step.device import RandomState
from simreg.step.network import Network
from simreg_kernels.peers import send

Result = TypeVar("Result")

# The relative difference that rounding explains between passes of different shapes. Float64 models often
# normalise in float32.
TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-4, torch.float16: 2e-2, torch.bfloat16: 1e-1}
# Logits may be near zero by chance, and their rounding errors are not.
LEAST_LOGIT = 0.1


def attempt(run: Callable[[], Result]) -> Result | Exception:
    """A network may fail in any way on what it was not made for. Running out of memory is no answer."""
    try:
        return run()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return error


def difference(got: Tensor, wanted: Tensor, least_size: float = 0.0) -> float:
    if got.shape != wanted.shape:
        return torch.inf
    got, wanted = got.double(), wanted.double()
    size = max(float(wanted.norm()), least_size * wanted.numel() ** 0.5, sys.float_info.min)
    return float((got - wanted).norm().nan_to_num(torch.inf)) / size


@contextmanager
def undisturbed(network: Network) -> Iterator[None]:
    """No graph, and afterwards the same random states, buffers and attributes.

    A forward pass can change its module for good: BigBird gives up sparse attention on one short input.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(RandomState(network.device).restored())
        stack.callback(random.setstate, random.getstate())
        numpy = sys.modules.get("numpy")
        if numpy:
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        is_sharded, generator = network.is_sharded, torch.Generator().manual_seed(0)
        for module in network.module.modules():
            # ZeRO-3 keeps its own books in the modules' attributes.
            states: list[Any] = [module._buffers] if is_sharded else [vars(module), *vars(module).values()]
            # Given labels, a Transformers model notes their kind in its config.
            states.append(getattr(vars(module).get("config"), "__dict__", None))
            stack.callback(
                _restore, [(state, state.copy()) for state in states if type(state) in (dict, OrderedDict)]
            )
            module._buffers.update(
                {name: each.clone() for name, each in module._buffers.items() if each is not None}
            )
        # A weight that starts at zero hides a path that training will open.
        for module, name in () if is_sharded else _zero_weights(network.module):
            weight = module.get_parameter(name)
            drawn = 0.1 * torch.randn(weight.shape, generator=generator, device="cpu")
            module._parameters[name] = nn.Parameter(send(drawn.to(weight.dtype), weight.device))
        yield


def _zero_weights(root: nn.Module) -> list[tuple[nn.Module, str]]:
    """In one wait for the device. cuDNN would move a recurrent layer's weights next to a replaced one."""
    used = {
        (module, name): weight.any()
        for module in root.modules()
        for name, weight in module._parameters.items()
        if weight is not None and weight.requires_grad and not isinstance(module, nn.RNNBase)
    }
    first = next(iter(used.values()), None)
    flags = [] if first is None else torch.stack([each.to(first) for each in used.values()]).tolist()
    return [place for place, is_used in zip(used, flags, strict=True) if not is_used]


def _restore(saved: list[tuple[dict, dict]]) -> None:
    for state, content in saved:
        state.clear()
        state.update(content)
