"""Before an encoder is trusted, it must give the model's own output, and its kernels that of their twins."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from simreg.errors import InputError, is_out_of_memory
from simreg.regularizer.batch import Batch
from simreg.regularizer.device import kernels_for
from simreg.regularizer.hooks import LayerHooks
from simreg.regularizer.invariance import LEAST_LOGIT, TOLERANCES, difference
from simreg.regularizer.network import Network
from simreg.regularizer.packed.batch import Extent, Tokens, Unsupported, pack, unpack
from simreg.regularizer.packed.encoder import Encoder, Pass
from simreg_kernels.encoder import twins

_MOST_TOKENS = 256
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
    run, depth = pass_over(encoder, sample), encoder.depth
    with torch.no_grad(), _failures_explained():
        top = run.forward(run.embed(), [depth], keeps_from=depth)[0][depth]
        with (
            network.evaluating(),
            kernels_for(network.module, 0),
            LayerHooks(network, [depth], eager=True) as hooks,
        ):
            output, states = hooks.run(sample.to(network.device).inputs)
        own = states[depth].cpu()
        own = own.flatten(0, 1) if sample.live is None else own[sample.live]
        errors = [difference(top[: len(own)].cpu(), own)]
        if encoder.family.head:
            logits = run.logits(run.tokens.pooled(top, encoder.family.pooling))
            # In half precision a logit near zero is as far off as a large one.
            errors.append(difference(logits.cpu(), network.logits_of(output).cpu(), 10 * LEAST_LOGIT))
    _require(errors, encoder, "gives another output when packed")


def check_kernels(encoder: Encoder, sample: Batch, is_dual: bool) -> None:
    """The top layer's passes, with dropout. It spoils the encoder's gradient."""
    if encoder.kernels is twins:
        return
    flat, top = encoder.weights.gradient.flat, encoder.depth - 1
    run, results = pass_over(encoder, sample, flat.new_ones(1, dtype=torch.int32)), []
    with torch.no_grad(), _failures_explained():
        x = run.forward(run.embed(), [top], keeps_from=top)[0][top]
        x = torch.cat([x, x.roll(1, 1)]) if is_dual else x
        for run.kernels in (encoder.kernels, twins):
            flat.zero_()
            out, saved = run.layer(top, x)
            adjoint = run.layer_back(top, x.roll(2, 1).to(out.dtype), saved, encoder.learns[top])
            norms = torch.stack(torch._foreach_norm([flat, *encoder.weights.gradient.parts]))
            results.append([each.cpu() for each in (out, adjoint, norms)])
    _require(
        [*map(difference, *results)], encoder, "gets other results from the kernels than from their twins"
    )


def _require(errors: Sequence[float], encoder: Encoder, fault: str) -> None:
    if not max(errors) <= max(TOLERANCES[encoder.dtype], _LEAST_TOLERANCE):
        raise Unsupported(f"{fault}, by {max(errors):.1%}")


@contextmanager
def _failures_explained() -> Iterator[None]:
    """Triton's errors have no common base with torch's."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, InputError):
            raise
        raise Unsupported(f"failed its trial with {type(error).__name__}: {error}".splitlines()[0]) from None
