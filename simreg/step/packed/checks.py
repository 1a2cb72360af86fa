"""Before an encoder is trusted, it must give the model's own output, and its kernels that of their twins."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from simreg.step.batch import Batch
from simreg.step.device import kernels_for
from simreg.step.hooks import LayerHooks
from simreg.step.network import Network
from simreg.step.packed.batch import Extent, Tokens, Unsupported, pack, unpack
from simreg.step.packed.encoder import Encoder, Pass
from simreg.step.trial import TOLERANCES, attempt, difference
from simreg_kernels.encoder import twins

_MOST_TOKENS = 256
# In half precision a logit near zero is as far off as one of this size.
_LEAST_LOGIT = 1.0
# A model's own products may be in TF32, and it rounds its rotary positions to float32.
_LEAST_TOLERANCE = 5e-3


def sample_of(batch: Batch) -> Batch:
    """The shortest example and a middling one."""
    order, lengths = batch.longest_first(), [min(each, _MOST_TOKENS) for each in batch.lengths]
    cut = replace(batch, lengths=lengths) if batch.live is not None else batch
    return cut.take([order[len(order) // 2], order[-1]])


def pass_over(encoder: Encoder, batch: Batch, seed: Tensor | None = None) -> Pass:
    extent, device = Extent.of([batch.lengths], encoder.family.reach), encoder.weights.gradient.flat.device
    packed = pack({None: Tokens.of(batch, extent.rows, len(batch))._asdict()}, device)
    return Pass(encoder, Tokens(**unpack(*packed)[None]), extent, seed)


def check_output(encoder: Encoder, network: Network, sample: Batch) -> None:
    def errors() -> list[float]:
        run, depth = pass_over(encoder, sample), encoder.depth
        top = run.forward(run.embed(), [depth], keeps_from=depth)[0][depth]
        with (
            network.evaluating(),
            kernels_for(network.module, 0),
            LayerHooks(network, [depth], eager=True) as hooks,
        ):
            output, states = hooks.run(sample.to(network.device).inputs)
        own = states[depth].cpu()
        own = own.flatten(0, 1) if sample.live is None else own[sample.live]
        found = [difference(top[: len(own)].cpu(), own)]
        if encoder.family.head:
            logits = run.logits(run.tokens.pooled(top, encoder.family.pooling))
            found.append(difference(logits.cpu(), network.logits_of(output).cpu(), _LEAST_LOGIT))
        return found

    _require(errors, encoder, "gives another output when packed")


def check_kernels(encoder: Encoder, sample: Batch, is_dual: bool) -> None:
    """The top layer's passes, with dropout. It spoils the encoder's gradient."""

    def errors() -> list[float]:
        (_, parts, flat), top = encoder.weights.gradient, encoder.depth - 1
        run, results = pass_over(encoder, sample, flat.new_ones(1, dtype=torch.int32)), []
        x = run.forward(run.embed(), [top], keeps_from=top)[0][top]
        x = torch.cat([x, x.roll(1, 1)]) if is_dual else x
        for run.kernels in (encoder.kernels, twins):
            flat.zero_()
            out, saved = run.layer(top, x)
            adjoint = run.layer_back(top, x.roll(2, 1).to(out.dtype), saved, encoder.learns[top])
            results.append([each.cpu() for each in (out, adjoint, torch.stack(torch._foreach_norm(parts)))])
        return [*map(difference, *results)]

    if encoder.kernels is not twins:
        _require(errors, encoder, "gets other results from the kernels than from their twins")


def _require(errors: Callable[[], list[float]], encoder: Encoder, fault: str) -> None:
    with torch.no_grad():
        found = attempt(errors)
    if isinstance(found, Exception):
        raise Unsupported(f"failed its trial with {type(found).__name__}: {found}".splitlines()[0])
    if not max(found) <= max(TOLERANCES[encoder.dtype], _LEAST_TOLERANCE):
        raise Unsupported(f"{fault}, by {max(found):.1%}")
