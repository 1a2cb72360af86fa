"""Which shortcuts leave a network's results as they are on the padded batch, found by trying them.

A step reorders examples, runs them apart and drops their padding. Most networks allow that, but neither a
name nor a config says which. So the first batch of each layout lends three examples to a few forward passes.
"""

from collections.abc import Hashable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from simreg.errors import InputError
from simreg.step.batch import Batch
from simreg.step.device import RandomState, kernels_for
from simreg.step.forward import Autocast, Selection, rows_of
from simreg.step.hooks import LayerHooks
from simreg.step.layers import Layer
from simreg.step.network import Network
from simreg.step.ranks import Ranks
from simreg.step.trial import LEAST_LOGIT, TOLERANCES, attempt, difference, undisturbed
from simreg_kernels.peers import gather_numbers

# Passes of one shape round alike, so they show a far smaller effect.
_SAME_SHAPE_SHARE = 1e-2
# Under ZeRO-3 every rank makes this many passes, whichever it needs.
_MOST_PASSES = 13


class Invariances(NamedTuple):
    # An example's results depend neither on the others nor on its place among them.
    is_separable: bool
    ignores_padding: bool
    # The input of block k is hidden state k, so that a pass can end there.
    can_exit_early: bool
    cls_is_last: bool

    def applied_to(self, batch: Batch) -> Batch:
        """With equal lengths, a batch is neither trimmed nor reordered."""
        return batch if self.ignores_padding else batch.with_length(batch.width)


class InvarianceCheck:
    """`is_frozen` says that the network runs in eval mode, and `stop_early` that its logits are not used."""

    def __init__(
        self, network: Network, selections: Sequence[Selection], *, is_frozen: bool, stop_early: bool
    ) -> None:
        self.network, self.selections = network, selections
        self.is_frozen, self.stop_early = is_frozen, stop_early
        self._found: dict[Hashable, Invariances] = {}

    def __call__(self, batch: Batch, ranks: Ranks | None = None) -> Invariances:
        """`ranks` are those that share the network's weights, and so must make its passes together."""
        network, layout = self.network, self._layout(batch)
        is_new = layout not in self._found and network.device.type != "meta"
        if ranks is not None:
            (is_new,) = map(bool, max(gather_numbers([int(is_new)], ranks.group, network.device)))
        if is_new:
            trial = _Trial(self, batch)
            found = trial.invariances()
            if found is not None:
                self._found.setdefault(layout, found)
            while ranks is not None and trial.passes < _MOST_PASSES:
                trial.attempt(trial.sample)
        # Where the batch cannot run at all, the step itself reports why.
        found = self._found.get(layout) or Invariances(True, True, True, network.cls_is_last)
        if not self.is_frozen and network.mixes_examples:
            return found._replace(is_separable=False, ignores_padding=False)
        return found

    def _layout(self, batch: Batch) -> Hashable:
        """What a batch can reveal. Sparse attention and scaled positions set in only at great widths."""
        return (
            self.is_frozen or self.network.module.training,
            (frozenset(batch.inputs), batch.per_example, batch.per_token, batch.has_token_labels),
            (len(batch) > 1, min(batch.lengths) < batch.width, max(batch.width - 1, 511).bit_length()),
        )


class _Result(NamedTuple):
    """On the host."""

    # For each example: its logits, or with token-level labels their losses.
    outputs: list[Tensor]
    # For each layer and example: its rows.
    rows: dict[Layer, Sequence[Tensor]]


class _Trial:
    def __init__(self, check: InvarianceCheck, batch: Batch) -> None:
        self._check, self._network, self._batch = check, check.network, batch
        order = batch.longest_first()
        self._rows = list(dict.fromkeys([order[-1], order[len(order) // 2], order[0]]))
        self.sample = batch.with_length(batch.width).take(self._rows)
        self.passes = 0
        self._layers = list(dict.fromkeys(selection.layer for selection in check.selections))
        # Whatever leaks from the padding has reached this layer, however little of it the logits show.
        depth = self._network.known_depth
        self._top: list[Layer] = [] if depth is None or depth in self._layers else [depth]
        self._autocast = Autocast.current(self._network.device)
        self._is_precise = True
        self._in_eval_mode = check.is_frozen or self._network.is_sharded
        self._was_random = False
        self._tolerance = 0.0

    def invariances(self) -> Invariances | None:
        """None where the batch gives no finite result to compare with."""
        whole = Invariances(False, False, False, self._network.cls_is_last)
        if any(map(nn.parameter.is_lazy, self._network.module.parameters())):
            return None
        wanted = self._reference()
        if wanted is None:
            return None if self.attempt(self._batch) is None else whole
        if not all(each.isfinite().all() for each in chain(wanted.outputs, *wanted.rows.values())):
            return None
        lengths, width = [self._batch.lengths[row] for row in self._rows], self.sample.width
        # One more column too: a network that pools neighbours may ignore the padding of even lengths only.
        trims = dict.fromkeys([*enumerate(lengths), (0, min(lengths[0] + 1, width))])
        can_trim = all(self._agrees_alone(wanted, row, length) for row, length in trims)
        is_separable = can_trim or all(self._agrees_alone(wanted, row, width) for row in range(len(lengths)))
        return Invariances(
            is_separable,
            can_trim and not self._padding_leaks(wanted, lengths),
            self._check.stop_early and self._agrees(self.attempt(self.sample, True), wanted),
            self._cls_is_last(wanted),
        )

    def attempt(self, batch: Batch, exit_early: bool = False) -> _Result | None:
        """None if the network fails on this batch, as it may when an input was cut that should not be."""
        self.passes += 1
        layers = self._layers if exit_early else self._layers + self._top
        ran = attempt(lambda: self._run(batch.to(self._network.device), layers, exit_early))
        if isinstance(ran, Exception):
            return None
        output, states = ran
        rows: dict[Layer, Sequence[Tensor]] = {}
        for layer in states:
            # A layer that the user chose must line up with the batch in every shape.
            with suppress(InputError) if exit_early or layer in self._top else ExitStack():
                found = rows_of(self._network, states, Selection(layer, "all"), batch, False)
                rows[layer] = found.values.cpu().split(found.counts)
        if output is None:
            return _Result([], rows)
        logits = self._network.logits_of(output)
        if not batch.has_token_labels:
            return _Result(list(logits.cpu()), rows) if logits.shape[:1] == (len(batch),) else None
        losses = self._network.cross_entropies(logits, batch.labels.to(logits.device))
        return _Result([each[each != 0] for each in losses.cpu()], rows)

    def _reference(self) -> _Result | None:
        """The sample's results, in the most telling set-up that works."""
        wanted = self.attempt(self.sample)
        if wanted is None or (self._was_random and not self._in_eval_mode):
            self._in_eval_mode = True
            wanted = self.attempt(self.sample)
        if wanted is None:
            self._is_precise, self._top = False, []
            wanted = self.attempt(self.sample)
        return wanted

    def _agrees_alone(self, wanted: _Result, row: int, length: int) -> bool:
        return self._agrees(self.attempt(self.sample.with_length(length).take([row])), wanted, [row])

    def _agrees(self, got: _Result | None, wanted: _Result, rows: Sequence[int] = ()) -> bool:
        if got is None or not got.rows.keys() >= {*self._layers}:
            return False
        rows = rows or range(len(self.sample))
        shared = [layer for layer in got.rows if layer in wanted.rows]
        pairs = [
            (got.rows[layer][i], wanted.rows[layer][row], 0.0)
            for layer in shared
            for i, row in enumerate(rows)
        ]
        pairs += [
            (each, wanted.outputs[row], LEAST_LOGIT) for each, row in zip(got.outputs, rows, strict=False)
        ]
        return all(difference(*pair) <= self._tolerance for pair in pairs)

    def _padding_leaks(self, wanted: _Result, lengths: list[int]) -> bool:
        """Whether other tokens in the padding change the live ones. A decoder's cannot."""
        padding = torch.arange(self.sample.width) >= torch.tensor(lengths)[:, None]
        if self._network.is_causal or self.sample.live is None or not padding.any():
            return False
        return any(
            difference(got, rows) > self._tolerance * _SAME_SHAPE_SHARE
            for got, rows in self._with_other_tokens(padding, wanted)
        )

    def _cls_is_last(self, wanted: _Result) -> bool:
        """Whether the second token reaches those after it and not the first, which then knows no text."""
        network, sample = self._network, self.sample
        if network.cls_is_last or all(selection.tokens != "cls" for selection in self._check.selections):
            return network.cls_is_last
        live = torch.ones(len(sample), sample.width, dtype=torch.bool) if sample.live is None else sample.live
        pairs = self._with_other_tokens(live & (live.cumsum(1) == 2), wanted)
        first = max((difference(got[0], rows[0]) for got, rows in pairs), default=0)
        third = max((difference(got[2], rows[2]) for got, rows in pairs if len(rows) > 2), default=0)
        return first < third * _SAME_SHAPE_SHARE

    def _with_other_tokens(self, places: Tensor, wanted: _Result) -> list[tuple[Tensor, Tensor]]:
        """Each example's rows at each layer of tokens, with these tokens replaced and as they were."""
        name = self.sample.text_input
        if name is None or (tokens := self.sample.inputs[name]).shape[:2] != places.shape:
            return []
        # A middling id of the sample is seldom a special token.
        ids = tokens.unique()
        middle, other = ids[len(ids) // 2], ids[len(ids) // 2 - 1]
        others = (
            tokens.roll(1, -1) + 1 if tokens.is_floating_point() else middle.where(tokens != middle, other)
        )
        places = places.to(tokens.device).view(*places.shape, *[1] * (tokens.ndim - 2))
        got = self.attempt(
            replace(self.sample, inputs=self.sample.inputs | {name: others.where(places, tokens)})
        )
        return (
            []
            if got is None
            else [
                pair
                for layer in got.rows.keys() & wanted.rows.keys()
                for pair in zip(got.rows[layer], wanted.rows[layer], strict=True)
                if len(pair[1]) > 1
            ]
        )

    def _run(self, batch: Batch, layers: list[Layer], exit_early: bool) -> tuple[Any, dict[Layer, Tensor]]:
        network = self._network
        dtypes: set[Any] = {torch.float64}
        with undisturbed(network), ExitStack() as stack:
            before = RandomState(network.device)
            for module in network.module.modules():
                if self._in_eval_mode or isinstance(module, nn.modules.dropout._DropoutNd):
                    stack.callback(setattr, module, "training", module.training)
                    module.training = False
                # A wrapper, such as Accelerate's, may bring an autocast of its own.
                if next(module.parameters(recurse=False), None) is not None:
                    hook = module.register_forward_hook(
                        lambda *call: dtypes.add(getattr(call[2], "dtype", None))
                    )
                    stack.enter_context(hook)
            stack.enter_context(self._autocast.off() if self._is_precise else self._autocast.on())
            stack.enter_context(kernels_for(network.module, derivatives=0))
            hooks = LayerHooks(
                network, layers, stop_early=self._check.stop_early, at_blocks=exit_early, eager=True
            )
            output, states = stack.enter_context(hooks).run(batch.inputs)
            self._was_random = not before.is_current()
        dtypes |= (
            {torch.float32} if any(p.dtype == torch.float32 for p in network.module.parameters()) else set()
        )
        if not network.has_standard_attention:
            dtypes.add(torch.bfloat16)
        elif network.device.type == "cuda" and torch.float32 in dtypes and _may_use_tf32(network.module):
            dtypes.add(torch.float16)
        self._tolerance = max(TOLERANCES.get(dtype, 0.0) for dtype in dtypes)
        return output, states


def _may_use_tf32(module: nn.Module) -> bool:
    """It has float16's precision, and is cuDNN's default."""
    has_cudnn = any(isinstance(each, nn.RNNBase | nn.modules.conv._ConvNd) for each in module.modules())
    return has_cudnn or torch.backends.cuda.matmul.fp32_precision == "tf32"
