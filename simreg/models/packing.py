"""An encoder's layers on the live tokens alone, and its top layer on each row's first token alone.

Outside attention a layer treats every token apart. So each layer runs its own code on the whole batch as
one long row, and an attention function, which Transformers lets us supply, puts the rows back for itself.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from simreg.models.dropout import dropout as drop
from simreg.models.stack import running_as
from simreg.step import EarlyExit

_NAME = "simreg_packed"


class Packing:
    def __init__(self, backbone: Any, layers: list[nn.Module]) -> None:
        self._backbone, self._layers, self._config = backbone, layers, backbone.config
        self.width: int = backbone.config.hidden_size
        transformers.AttentionInterface.register(_NAME, _supplied_attention)

    @contextmanager
    def applied(self, start: int, read: Collection[int], first_only: bool, filler: float) -> Iterator[None]:
        """For the layers from `start` up. Of the states between them only those `read` keep their shape.

        `filler` stands in the top layer's output for what was not computed.
        """
        self._padded, self._first_only, self._filler = {start, *read}, first_only, filler
        with ExitStack() as stack:
            stack.enter_context(self._backbone.register_forward_pre_hook(self._lay_out, with_kwargs=True))
            for number, layer in list(enumerate(self._layers))[start:]:
                stack.enter_context(running_as(layer, partial(self._run, number, layer.forward)))
            yield

    def _lay_out(self, backbone: nn.Module, args: tuple, inputs: dict[str, Tensor]) -> None:
        live = inputs["attention_mask"] != 0
        # The head reads the first token, whatever the mask says.
        live[:, 0] = True
        self._shape, self._places = live.shape, live.flatten().nonzero()[:, 0]
        # Padding repeats the token before it. Attention masks it as a key, and nothing reads it as a query.
        self._sources = (live.flatten().cumsum(0) - 1).view(live.shape)

    def _pack(self, padded: Tensor) -> Tensor:
        rows = padded.flatten(0, 1)
        return (rows if len(rows) == len(self._places) else rows.index_select(0, self._places))[None]

    def _pad(self, packed: Tensor) -> Tensor:
        is_full = len(self._places) == self._shape.numel()
        rows = packed.squeeze(0)
        return (rows if is_full else rows.index_select(0, self._sources.flatten())).unflatten(0, self._shape)

    def _run(self, number: int, forward: Callable, state: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        def run(state: Tensor, attend: Callable) -> Tensor:
            self._config._attn_implementation = _NAME
            try:
                return forward(state, *args, **kwargs, simreg_attend=attend)
            finally:
                self._config._attn_implementation = "sdpa"

        state = self._pack(state) if number in self._padded else state
        if number < len(self._layers) - 1:
            state = run(state, self._attend)
            return self._pad(state) if number + 1 in self._padded else state
        if self._first_only:
            return self._first_tokens(run, state)
        rows = run(state, self._attend).squeeze(0)
        whole = rows.new_full((self._shape.numel(), rows.shape[1]), self._filler)
        return whole.index_copy(0, self._places, rows).unflatten(0, self._shape)

    def _first_tokens(self, run: Callable, state: Tensor) -> Tensor:
        """The layer runs on all tokens until it has their keys and values, and then on the first tokens."""
        found: list[Tensor] = []

        def stop(module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> None:
            found.extend(map(self._heads, (key, value)))
            raise EarlyExit

        def attend(module: nn.Module, query: Tensor, _: Tensor, __: Tensor, mask: Any, **options: Any) -> Any:
            key, value = found
            return _attention(query, key, value, None if mask is None else mask[:, :, :1], **options), None

        with suppress(EarlyExit):
            run(state, stop)
        first = run(state.squeeze(0).index_select(0, self._sources[:, 0])[:, None], attend)
        return F.pad(first, (0, 0, 0, self._shape[1] - 1), value=self._filler)

    def _attend(
        self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
    ) -> tuple[Tensor, None]:
        query, key, value = map(self._heads, (query, key, value))
        return self._pack(_attention(query, key, value, mask, **options)), None

    def _heads(self, packed: Tensor) -> Tensor:
        """From (1, heads, live tokens, width) to (rows, heads, padded tokens, width)."""
        return self._pad(packed.transpose(1, 2)).transpose(1, 2)


def _supplied_attention(*args: Any, simreg_attend: Callable, **kwargs: Any) -> Any:
    return simreg_attend(*args, **kwargs)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float, scaling: float, **_: Any
) -> Tensor:
    """With dropout, torch too forms the whole matrix of scores."""
    if not dropout:
        return F.scaled_dot_product_attention(query, key, value, mask, scale=scaling).transpose(1, 2)
    scores = (query * scaling) @ key.transpose(2, 3)
    if mask is not None:
        scores.add_(torch.where(mask, 0.0, torch.finfo(scores.dtype).min))
    return (drop(scores.softmax(-1), dropout) @ value).transpose(1, 2)
