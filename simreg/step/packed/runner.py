"""Takes packed steps: it builds the encoders, packs each batch, and runs the work eagerly or as a graph."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from simreg.step.batch import Batch, Criterion, picker
from simreg.step.device import free_bytes, on_device
from simreg.step.forward import Autocast, criterion_losses, nodes_before
from simreg.step.generic import StepStats
from simreg.step.network import Network
from simreg.step.packed.batch import (
    Extent,
    Tokens,
    Unsupported,
    about,
    check_batch,
    pack,
    power_of_two,
    unpack,
)
from simreg.step.packed.checks import check_kernels, check_output, sample_of
from simreg.step.packed.encoder import Encoder, rate_of
from simreg.step.packed.families import describe
from simreg.step.packed.graphs import Graphs, Tensors, run_eagerly
from simreg.step.packed.step import LOSS_INPUTS, TARGETS, Shape, Step
from simreg.step.packed.weights import Gradient
from simreg.step.ranks import Ranks
from simreg.step.term import Term
from simreg_kernels.backends import encoder_kernels
from simreg_kernels.encoder import twins

# Batches of 63 and 64 examples share a graph, by dead examples of no weight.
_LEAST_SLOTS = 64
# The batch as the model reads it under None, and as guides do under the names of their inputs.
Readings = Mapping[str | None, Batch]


@dataclass(frozen=True)
class Limits:
    """Past any of them, layers are recomputed."""

    tokens: float
    examples: float
    # None is half of the memory that was free at the start.
    keep_bytes: float | None


@dataclass(frozen=True)
class Taken:
    stats: StepStats
    # On the device. Whether a similarity lost its digits, where that was left to be read late.
    doubt: Tensor | None
    # Works the step out again if another has overwritten the gradient since.
    gradient: Callable[[], Gradient]
    parameters: list[Tensor]

    def scaled(self, scale: Tensor) -> list[Tensor | None]:
        """A gradient of the caller's own, as a backward pass returns it."""
        parameters, _, flat = self.gradient()
        parts = (flat * scale).split([each.numel() for each in parameters])
        return [part.view_as(each).to(each.dtype) for part, each in zip(parts, parameters, strict=True)]


class Runner:
    """For one state of the networks: these very modules, with their weights where they are."""

    def __init__(
        self, network: Network, terms: Sequence[Term], target: str, criterion: Criterion | None, backend: str,
        dtype: torch.dtype, tell: Callable[[str], None],
    ) -> None:  # fmt: skip
        self._network, self._target, self._criterion, self.device = network, target, criterion, network.device
        if dtype == torch.float16:
            raise Unsupported("the precision is fp16")
        kernels = encoder_kernels(backend, self.device, dtype)
        self._main = self._encoder(network, dtype, kernels, is_trained=True)
        if not self._main.weights.gradient.parameters:
            raise Unsupported("no weight is trained")
        self._guides = [(term, self._guide(term, dtype, kernels)) for term in terms]
        self._dropouts = [each for each in network.module.modules() if isinstance(each, nn.Dropout)]
        self._reach = max(each.family.reach for each in (self._main, *(each for _, each in self._guides)))
        self._is_checkpointed = any(
            getattr(each, "gradient_checkpointing", 0) for each in network.module.modules()
        )
        self._free_bytes = free_bytes(self.device)
        self._checked: set[Encoder] = set()
        self._last: Hashable = None
        self._graphs: Graphs | None = None
        if self.device.type == "cuda" and kernels is not twins:
            # Ours read nothing but their arguments. Another may read what a graph would freeze.
            if criterion is None or getattr(criterion, "__module__", "").startswith("simreg."):
                self._graphs = Graphs(self.device, tell)
            else:
                tell("The packed step runs without CUDA graphs, which would freeze a criterion of your own.")

    def admit(self, readings: Readings, is_regularized: bool) -> None:
        """Raises `Unsupported` for a batch that it cannot take."""
        for batch in readings.values():
            check_batch(batch)
        if self._tape_bytes(self._extent(readings), is_regularized, recomputes=True) > self._free_bytes:
            raise Unsupported("the batch would not fit in one piece")

    def check(self, readings: Readings, is_regularized: bool) -> bool:
        """Tries each encoder, on the first batch that needs it. Says whether there was one to try."""
        tried = len(self._checked)
        is_dual = bool(self._guides) and self._target == "gradients"
        guides = [
            (each, term.guide.network, term.guide.inputs) for term, each in self._guides if is_regularized
        ]
        for encoder, network, name in [(self._main, self._network, None), *guides]:
            if encoder not in self._checked:
                sample = sample_of(readings[name])
                with on_device(self.device), Autocast.current(self.device).off(), about(network.role):
                    check_output(encoder, network, sample)
                    if encoder is self._main:
                        check_kernels(encoder, sample, is_dual)
                        self._check_criterion(sample)
                self._checked.add(encoder)
        return len(self._checked) > tried

    def let_guides_go(self) -> None:
        for _, guide in self._guides:
            guide.weights.let_go()

    def drop_graphs(self) -> None:
        if self._graphs:
            self._graphs.clear()

    def take(
        self, readings: Readings, is_regularized: bool, ranks: Ranks, share: float, limits: Limits,
        reads_late: bool,
    ) -> Taken:  # fmt: skip
        """`share` is each example's in the loss, which ranks then average. 0 marks a borrowed batch."""
        batch, extent, guides = readings[None], self._extent(readings), self._guides if is_regularized else []
        slots = max(power_of_two(len(batch)), _LEAST_SLOTS) if self._graphs else len(batch)
        layout, buffer = pack(_fields(readings, extent.rows, slots, share), self.device)
        may_doubt = any(term.measure == "cka" for term, _ in guides)
        is_cut = bool(guides) and (ranks.size > 1 or (may_doubt and not reads_late))
        recomputes = self._recomputes(batch, extent, is_regularized, limits)
        shape = Shape(layout, extent, recomputes, is_cut, (*map(rate_of, self._dropouts),))
        step = Step(self._network, self._main, guides, self._target, self._criterion, shape)
        counts = (sum(batch.lengths), len(batch)) if share else (0, 0)
        run = partial(self._run, step, buffer, ranks, counts)
        losses, logits, *found = run()
        similarity = found[0] if found else losses[:0]
        task_loss, cross_entropy = ranks.sum(losses) / ranks.size if ranks.group else losses
        by_term = similarity.split([len(term.selections) for term, _ in guides]) if guides else ()
        terms = (term.signed_weight * each.sum() for (term, _), each in zip(guides, by_term, strict=True))
        stats = StepStats(
            sum(terms, task_loss), cross_entropy, similarity, logits[: counts[1]], int(share > 0)
        )

        def gradient() -> Gradient:
            if self._last is not buffer:
                run()
            return self._main.weights.gradient

        doubt = found[1] if may_doubt and not is_cut else None
        return Taken(stats, doubt, gradient, self._main.weights.gradient.parameters)

    def _run(self, step: Step, buffer: Tensor, ranks: Ranks, counts: tuple[int, int]) -> Tensors:
        similarities: Tensors = []

        def between(rows: Tensors) -> Tensors:
            values, gradients = step.compare(rows, unpack(step.shape.layout, buffer), ranks, counts)
            similarities.append(values)
            return gradients

        self._last = None
        with on_device(self.device), torch.enable_grad(), Autocast.current(self.device).off():
            results = (
                self._graphs(step, buffer, between) if self._graphs else run_eagerly(step(buffer), between)
            )
        self._last = buffer
        return results + similarities

    def _extent(self, readings: Readings) -> Extent:
        return Extent.of([each.lengths for each in readings.values()], self._reach)

    def _tape_bytes(self, extent: Extent, is_regularized: bool, recomputes: bool) -> int:
        is_dual = is_regularized and self._target == "gradients"
        return self._main.tape_bytes(extent.rows * (1 + is_dual), recomputes)

    def _recomputes(self, batch: Batch, extent: Extent, is_regularized: bool, limits: Limits) -> bool:
        room = self._free_bytes / 2 if limits.keep_bytes is None else limits.keep_bytes
        is_asked = sum(batch.lengths) > limits.tokens or len(batch) > limits.examples or self._is_checkpointed
        return is_asked or self._tape_bytes(extent, is_regularized, recomputes=False) > room

    def _encoder(self, network: Network, dtype: torch.dtype, kernels: Any, is_trained: bool) -> Encoder:
        with about(network.role):
            if network.is_sharded:
                raise Unsupported("is sharded by ZeRO-3")
            family = describe(network, needs_head=is_trained or self._target == "gradients")
            if any(each.device != self.device for each in network.module.parameters()):
                raise Unsupported(f"is not wholly on {self.device}")
        return Encoder(family, dtype, kernels, is_trained)

    def _guide(self, term: Term, dtype: torch.dtype, kernels: Any) -> Encoder:
        if callable(term.measure):
            raise Unsupported("the measure is a function of your own")
        encoder = self._encoder(term.guide.network, dtype, kernels, is_trained=False)
        if not all(isinstance(layer, int) for pair in term.layer_pairs for layer in pair):
            raise Unsupported("a layer is given by its module's name")
        return encoder

    def _check_criterion(self, sample: Batch) -> None:
        if self._criterion is not None:
            config = self._network.pretrained.config
            logits = torch.zeros(len(sample), config.num_labels, device=self.device, requires_grad=True)
            with torch.enable_grad():
                nodes = nodes_before(criterion_losses(sample.to(self.device), logits))
            if any(getattr(node, "variable", logits) is not logits for node in nodes):
                raise Unsupported("has a criterion with trained weights")


def _fields(readings: Readings, rows: int, slots: int, share: float) -> dict[Any, Mapping[str, Tensor]]:
    batch = readings[None]
    # A dead example repeats the first one's targets, on which any criterion is finite.
    padded = picker([*range(len(batch)), *[0] * (slots - len(batch))], len(batch))
    shares = torch.zeros(slots)
    shares[: len(batch)] = share
    seed = torch.randint(2**31 - 1, (1,), dtype=torch.int32, device="cpu")
    targets = {"labels": padded(batch.labels), "shares": shares, "seed": seed}
    if batch.weights is not None:
        targets["weights"] = padded(batch.weights)
    tokens = {name: Tokens.of(each, rows, slots)._asdict() for name, each in readings.items()}
    return {**tokens, TARGETS: targets, LOSS_INPUTS: padded(batch.loss_inputs)}
