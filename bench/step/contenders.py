"""The ways to work out a batch's gradient in a loop of one's own. Each adds it to the model's `.grad`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import simreg
from bench.step.textbook import WEIGHT, textbook_loss
from bench.step.workload import SHAPES, TARGETS, Batch, build_batch, build_model
from simreg_kernels.peers import send

# From the model, its guide or None, the target and its layers, to the function of a batch.
Contender = Callable[[nn.Module, Any, str, list[int]], Callable[[Batch], object]]

_COMPILED_WIDTHS = 128
_TOLERANCE = 1e-6


def _on_device(batch: Batch, model: nn.Module) -> Batch:
    return {name: send(value, model.device) for name, value in batch.items()}


def textbook(model: nn.Module, guide: Any, target: str, layers: list[int]) -> Callable[[Batch], object]:
    def loss(batch: Batch) -> Tensor:
        return textbook_loss(model, guide, batch, layers, target) if guide else model(**batch).loss

    return lambda batch: loss(_on_device(batch, model))


def compiled(model: nn.Module, guide: Any, target: str, layers: list[int]) -> Callable[[Batch], object]:
    """With CUDA graphs, on batches that are padded to few widths, and with our loss."""
    run, run_guide = (x and torch.compile(x, mode="reduce-overhead", dynamic=False) for x in (model, guide))

    def loss(batch: Batch) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        inputs = {
            name: F.pad(x, (0, -x.shape[1] % _COMPILED_WIDTHS)) for name, x in batch.items() if x.ndim > 1
        }
        inputs = _on_device(inputs, model) | {"output_hidden_states": bool(layers)}
        output = run(**inputs)
        task = F.cross_entropy(output.logits.float(), send(batch["labels"], model.device))
        if not layers:
            return task
        with torch.no_grad():
            theirs = run_guide(**inputs).hidden_states
        zs, hs = ([states[each] for each in layers] for states in (output.hidden_states, theirs))
        return task - WEIGHT * simreg.coscor(zs, hs, inputs["attention_mask"]).sum()

    return loss


def ours(
    model: nn.Module, guide: Any, target: str, layers: list[int], **options: Any
) -> Callable[[Batch], object]:
    """No row recurs in an epoch, so the guide's cache is off."""
    own = {"target": target, "layers": layers, "weight": WEIGHT, "copy_head": False} if guide else {}
    return simreg.Regularizer(model, guide or [], cache_bytes=0, **own, **options).backward


CONTENDERS: dict[str, Contender] = {
    "textbook": textbook,
    "generic": partial(ours, step="generic"),
    "generic, replaying": partial(ours, step="generic", keep_bytes=0),
    "packed": partial(ours, step="packed"),
    "packed, recomputing": partial(ours, step="packed", keep_bytes=0),
    "compiled": compiled,
}


def add_gradient(work: Callable[[Batch], object], batch: Batch, autocast: torch.autocast) -> None:
    with autocast:
        loss = work(batch)
    if isinstance(loss, Tensor):
        loss.backward()


def check_agreement(device: torch.device) -> None:
    """In float64 without dropout, every contender that is not compiled must give the textbook's gradient."""
    shape = SHAPES["tiny"]
    model, guide = (build_model(shape, seed, device).double().eval() for seed in (0, 1))
    for target in TARGETS:
        gradients = {}
        for name in [*CONTENDERS][:-1]:
            model.zero_grad()
            work = CONTENDERS[name](
                model, None if target == "plain" else guide, target, shape.layers_for(target)
            )
            add_gradient(work, build_batch(shape, 0), torch.autocast(device.type, enabled=False))
            gradients[name] = torch.cat([each.grad.flatten() for each in model.parameters()])
            error = (gradients[name] - gradients["textbook"]).norm() / gradients["textbook"].norm()
            if not error < _TOLERANCE:
                raise AssertionError(f"{name} ({target}) is off by {error:.1e}.")
