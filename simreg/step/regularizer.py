"""The public face of the step."""

import math
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from simreg.errors import InputError
from simreg.step import head
from simreg.step.batch import Criterion, has_no_rows, outside_inference
from simreg.step.chunking import Budget
from simreg.step.device import free_bytes
from simreg.step.generic import Deferred, Step, StepStats, check_replays
from simreg.step.guide import Guide, Measure
from simreg.step.invariance import InvarianceCheck
from simreg.step.layers import Layer, Layers, default_settings
from simreg.step.network import Network
from simreg.step.packed.choice import STEPS, Choice
from simreg.step.packed.runner import Limits, Taken
from simreg.step.probation import GENTLE_WEIGHT, Probation
from simreg.step.ranks import Ranks
from simreg.step.term import build_term, one_of
from simreg_kernels.backends import BACKENDS

_GUIDE_SETTINGS = ("layers", "direction", "weight", "measure", "tokens")
# What `keep_bytes="auto"` takes. A host's limit may be a container's, and passing that cannot be undone.
_DEVICE_SHARE, _HOST_SHARE, _MOST_HOST_BYTES = 1 / 2, 1 / 8, 2**31


class Regularizer:
    """A model's loss plus the weighted similarity of its layers to one or more frozen guides.

    Args:
        model: a Transformers model, or any module that takes the batch as keywords and returns logits.
        guide: a module, a `Guide`, or a list of them. An empty list gives plain training without padding.
        layers: numbers (0 is the embeddings), module names, or (model, guide) pairs.
        target: compare the layers' "representations", or the cross-entropy's "gradients" at them.
        direction: "toward" subtracts `weight` times the similarity from the loss, "away" adds it.
        weight: None is 10 toward, or 0.1 once the first batches show that the guide has not learnt their
            labels. Away it is 2, or 0.02 for gradients, over means at one layer.
        measure: "coscor", "cka", or a function of the two matrices of rows that returns a scalar.
        tokens: one row for "all" tokens, or per example its "cls" token or its "mean".
        step: "packed" runs an encoder on fused kernels, or refuses with the reason. "generic" runs any
            module, in chunks. "auto" is packed on a GPU wherever it can be, and says why where it cannot.
        criterion: replaces the cross-entropy: (logits, labels, **batch["loss_inputs"]) -> a loss per example.
            With it the labels may be any targets, such as multi-hot rows or scores.
        token_budget: the most padded tokens in one chunk. None suits the device; `math.inf` is one chunk.
        micro_batch: the most examples in one chunk. None leaves it to the token budget.
            The packed step has no chunks. It recomputes its layers on a batch that exceeds either limit.
        keep_bytes: memory for the graphs of chunks, which then need no replay. It never changes the gradient.
            "auto" is a share of the device's, or 0 where `token_budget` or `micro_batch` is given.
        cache_bytes: memory for the guides' rows of examples seen before. 0 turns the cache off.
        copy_head: overwrite the model's classification head with that of the first guide to move toward.
            Gradients need it, or the model may match its guide with the classes swapped.
            They refuse None, so pass False for a head that is trained already.
        process_group: the ranks whose batches form one batch. None is all ranks, since the step averages
            their gradients. To `SimilarityLoss`, None is this rank alone.
    """

    # Whether nobody else holds the networks, or could change them.
    _owns_networks = False
    # The generic step's chunks are so many times the device's default.
    _chunk_factor = 1
    _tell: Callable[[str], None] = staticmethod(warnings.warn)

    def __init__(
        self,
        model: nn.Module,
        guide: nn.Module | Guide | Sequence[nn.Module | Guide],
        layers: Layers | None = None,
        target: str = "representations",
        direction: str = "toward",
        weight: float | None = None,
        measure: str | Measure = "coscor",
        *,
        tokens: str | None = None,
        backend: str = "auto",
        step: str = "auto",
        criterion: Criterion | None = None,
        token_budget: float | None = None,
        micro_batch: int | None = None,
        keep_bytes: float | Literal["auto"] = "auto",
        cache_bytes: int = 2**30,
        copy_head: bool | None = None,
        process_group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        self._target = one_of("target", target, ["representations", "gradients"])
        one_of("backend", backend, list(BACKENDS))
        one_of("step", step, STEPS)
        for name, limit in (("token_budget", token_budget), ("micro_batch", micro_batch)):
            if limit is not None and not limit >= 1:
                raise InputError(f"{name} must be at least 1, not {limit}.")
        if keep_bytes != "auto" and (isinstance(keep_bytes, str) or not keep_bytes >= 0):
            raise InputError(f"keep_bytes must be 0 or more, or 'auto', not {keep_bytes!r}.")
        if cache_bytes < 0:
            raise InputError(f"cache_bytes must be 0 or more, not {cache_bytes}.")
        self._network = Network(model, "model")
        self.model, self.criterion = self._network.module, criterion
        self._token_budget, self._micro_batch = token_budget, micro_batch
        self.keep_bytes = keep_bytes
        self._process_group = process_group
        defaults = dict(zip(_GUIDE_SETTINGS, (layers, direction, weight, measure, tokens), strict=True))
        guides = list(guide) if isinstance(guide, list | tuple) else [guide]
        filled = [_filled(each, defaults, target) for each in guides]
        self._terms = [
            build_term(self._network, each, target, backend, cache_bytes // len(guides)) for each in filled
        ]
        selections = list(dict.fromkeys(selection for term in self._terms for selection in term.selections))
        self._check = InvarianceCheck(self._network, selections, is_frozen=False, stop_early=False)
        self._own_losses: dict[Hashable, bool] | None = None if self._owns_networks else {}
        self._plain_check = InvarianceCheck(self._network, [], is_frozen=False, stop_early=False)
        self._choice = Choice(
            step, self._network, self._terms, target, criterion, backend, self._tell, self._owns_networks
        )
        # By its place, each guide to move toward whose weight nobody has chosen.
        self._probations = {
            place: Probation(term.guide, criterion)
            for place, (term, given) in enumerate(zip(self._terms, guides, strict=True))
            if term.signed_weight < 0
            and weight is None
            and not (isinstance(given, Guide) and given.weight is not None)
        }
        readers = [self._network, *(term.guide.network for term in self._terms if term.guide.inputs is None)]
        named = frozenset[str]().union(*(each.keywords for each in readers))
        for each in readers:
            each.foreign_keywords = frozenset() if each.takes_any_keyword else named - each.keywords
        # The keys of a batch that only a guide names. A trainer that drops unused columns has to keep them.
        own_inputs = {term.guide.inputs for term in self._terms if term.guide.inputs}
        self.guide_input_names = (named | own_inputs) - self._network.keywords - {"labels"}
        self.last_stats: StepStats | None = None
        toward = [each for each in filled if each.direction == "toward"]
        if copy_head is None and toward and target == "gradients" and not self._network.predicts_next_token:
            raise InputError(
                "With target='gradients', a new head can match the guide with the classes swapped. Pass "
                "copy_head=True to start from the guide's, or copy_head=False if the model's is trained."
            )
        if copy_head:
            if not toward:
                raise InputError("copy_head needs a guide with direction='toward'.")
            head.copy_head(self._network, Network(toward[0].model, "guide"))

    @property
    def layer_pairs(self) -> list[tuple[Layer, Layer]]:
        """The (model, guide) layers behind each entry of `StepStats.similarity`."""
        return [pair for term in self._terms for pair in term.layer_pairs]

    def backward(
        self,
        batch: Mapping[str, Any],
        *,
        scale: float = 1.0,
        through: Callable[[Tensor], object] | None = None,
    ) -> StepStats:
        """Add `scale` times the gradient of the loss to the model's `.grad`.

        `through` is called with each chunk's loss in place of `Tensor.backward`. It serves an engine that
        owns the backward pass, and that engine then averages the gradients over ranks. With several ranks,
        some may have a batch of no rows.
        """
        ranks = Ranks(self._process_group)
        step = self._begin(batch, ranks, by_engine=through is not None)
        if isinstance(step, Taken) or (ranks.size > 1 and through is None):
            with torch.enable_grad():
                (through or Tensor.backward)(self._deferred(step, None if through else ranks) * scale)
        else:
            self.last_stats = self._in_chunks(step, through or Tensor.backward, scale)
            check_replays(step.mismatches)
        assert self.last_stats is not None
        return self.last_stats

    def loss(self, batch: Mapping[str, Any]) -> Tensor:
        """The loss as a tensor, for a trainer or loss scaler to backpropagate."""
        ranks, is_tracked = Ranks(self._process_group), torch.is_grad_enabled()
        # Even the value of the gradient target needs autograd.
        with torch.inference_mode(False), torch.set_grad_enabled(is_tracked):
            return self._deferred(self._begin(outside_inference(batch), ranks, by_engine=False), ranks)

    def prefetch(self, batch: Mapping[str, Any]) -> bool:
        """Run only the guides on a batch, to fill the generic step's cache. False once it is full."""
        if not has_no_rows(batch):
            order = self._network.parse(batch, self.criterion).longest_first()
            for term in self._terms:
                term.guide.rows(batch, self.criterion, order, self._budget())
        return any(term.guide.has_room for term in self._terms)

    def _begin(self, batch: Mapping[str, Any], ranks: Ranks, by_engine: bool) -> Step | Taken:
        for place, probation in self._probations.items():
            if (
                self.model.training
                and not probation.is_over
                and probation.has_failed(batch, ranks, self._budget())
            ):
                self._terms[place] = replace(self._terms[place], signed_weight=-GENTLE_WEIGHT)
                self._choice.forget()
                self._tell(
                    f"The guide does not predict these labels, so its weight falls to {GENTLE_WEIGHT}. More "
                    "would keep the model from learning them. Fine-tune the guide, or pass a `weight`."
                )
        packed = self._choice(batch, bool(self._terms), ranks)
        return packed(self._limits(), False) if packed else self._generic(batch, True, ranks, by_engine)

    def _limits(self) -> Limits:
        keep_bytes = None if self.keep_bytes == "auto" else self.keep_bytes
        return Limits(self._token_budget or math.inf, self._micro_batch or math.inf, keep_bytes)

    def _in_chunks(self, step: Step, through: Callable[[Tensor], object], scale: float = 1.0) -> StepStats:
        if step.terms:
            step.first_pass(self._bytes_to_keep(step))
        with closing(step.second_pass()) as losses:
            for loss in losses:
                through(loss * scale)
        return step.stats()

    def _deferred(self, step: Step | Taken, ranks: Ranks | None) -> Tensor:
        if isinstance(step, Taken):
            self.last_stats = step.stats
            return Deferred.apply(step.stats.loss, step.scaled, ranks, *step.parameters)
        step.first_pass(self._bytes_to_keep(step))
        self.last_stats = step.stats()
        parameters = [parameter for parameter in self._network.module.parameters() if parameter.requires_grad]
        return Deferred.apply(self.last_stats.loss, partial(step.gradients, parameters), ranks, *parameters)

    def _generic(self, batch: Mapping[str, Any], is_regularized: bool, ranks: Ranks, by_engine: bool) -> Step:
        terms, check = (self._terms, self._check) if is_regularized else ([], self._plain_check)
        second_derivative = self._target == "gradients" and bool(terms)
        self._network.check_supported(second_derivative)
        if (second_derivative or not by_engine) and self._network.is_sharded:
            raise InputError(
                "The model's weights are sharded by ZeRO-3, which allows only target='representations', "
                "with the engine's own backward pass. Use ZeRO stage 2 or DDP."
            )
        return Step(
            check, terms, self._target, self.criterion, batch, self._budget(), ranks, self._own_losses
        )

    def _bytes_to_keep(self, step: Step) -> float:
        if step.is_sharded:
            # Under ZeRO-3 every rank must make the same passes, whatever its own chunks and memory.
            return 0
        if self.keep_bytes != "auto":
            return self.keep_bytes
        if self._token_budget or self._micro_batch:
            return 0
        device = self._network.device
        free = free_bytes(device)
        return _DEVICE_SHARE * free if device.type == "cuda" else min(_HOST_SHARE * free, _MOST_HOST_BYTES)

    def _budget(self) -> Budget:
        if self._network.mixes_examples:
            if self._token_budget not in (None, math.inf) or self._micro_batch:
                raise InputError(
                    "Batch normalization ties the examples together, so chunks would change the gradient. "
                    "Leave token_budget and micro_batch unset, or put those modules in eval mode."
                )
            return Budget(math.inf, math.inf)
        examples = self._micro_batch or math.inf
        if self._token_budget:
            return Budget(self._token_budget, examples)
        return Budget.suited_to(self._network.device, self._chunk_factor)._replace(examples=examples)


def _filled(guide: Any, shared: dict[str, Any], target: str) -> Guide:
    """A setting is the guide's own, or else the `Regularizer`'s, or else the default for its direction."""
    own = guide if isinstance(guide, Guide) else Guide(guide)
    for settings in (shared, default_settings(target, own.direction or shared["direction"])):
        own = replace(own, **{name: value for name, value in settings.items() if getattr(own, name) is None})
    return own
