"""A frozen model's hidden states, a batch at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.models.spec import each_batch, on_device
from simreg.models.transformer import TransformerSpec
from simreg.step import InvarianceCheck, Network, Selection, resolve_number, select_rows
from simreg.support.ranks import world


def chosen_layers(spec: TransformerSpec, layers: Sequence[int] | None) -> list[int]:
    """None is the embeddings and every layer."""
    numbers = range(spec.depth + 1) if layers is None else layers
    return sorted({resolve_number(layer, spec.depth, "model") for layer in numbers})


class Encoder:
    def __init__(self, spec: TransformerSpec) -> None:
        self.spec = spec
        self._network = Network(spec.build(None).to(world.device()).eval(), "model")
        self._cls_is_last: bool | None = None

    @torch.no_grad()
    def rows(self, inputs: dict[str, Tensor], tokens: str, layers: Sequence[int]) -> list[Tensor]:
        """For each layer, the rows that a regularizer with the same `tokens` would compare."""
        states = self._network.backbone(**on_device(inputs), output_hidden_states=True).hidden_states
        if self._cls_is_last is None:
            batch = self._network.parse(
                inputs | {"labels": torch.zeros_like(inputs["input_ids"][:, 0])}, None
            )
            check = InvarianceCheck(self._network, [Selection(0, "cls")], is_frozen=True, stop_early=True)
            self._cls_is_last = check(batch).cls_is_last
        live, is_last = inputs["attention_mask"].bool(), self._cls_is_last
        rows = [select_rows(states[layer], live, len(live), tokens, is_last).values for layer in layers]
        if not all(each.isfinite().all() for each in rows):
            raise InputError(f"The hidden states of {self.spec.source} are not finite. Did it diverge?")
        return rows

    def features(self, examples: Examples, tokens: str, layers: Sequence[int]) -> np.ndarray:
        """(layers, examples, width), where `tokens` is "cls" or "mean"."""
        collator, order, parts = self.spec.collator(examples), [], []
        for rows in each_batch(collator.lengths, "encoding"):
            order.append(rows)
            parts.append(torch.stack(self.rows(collator(rows), tokens, layers)).cpu())
        return torch.cat(parts, dim=1).numpy()[:, np.argsort(np.concatenate(order))]
