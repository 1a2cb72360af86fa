"""Training only those rows of the table of tokens that the data uses.

AdamW does nothing to the other rows but decay them, all by one factor. A spare row of ones records it.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn

from simreg.models.spec import Collator, each_batch, sample_of
from simreg.step import Network, nodes_before, undisturbed


class UsedRows:
    """Shrinks the model's table in place. A `sparse` one makes no dense gradient for each chunk."""

    def __init__(self, model: Any, tokens: Iterable[Tensor], sparse: bool = False) -> None:
        table = self._table = model.get_input_embeddings()
        self._name = next(name for name, weight in model.named_parameters() if weight is table.weight)
        self._whole, self._padding = table.weight.detach().cpu(), table.padding_idx
        self._is_used = torch.zeros(len(self._whole), dtype=torch.bool)
        for each in chain(tokens, [table.padding_idx or 0, getattr(model.config, "pad_token_id", None) or 0]):
            self._is_used[each] = True
        places = (self._is_used.cumsum(0) - 1).to(device := table.weight.device)
        spare = torch.ones_like(self._whole[:1])
        table.weight = nn.Parameter(torch.cat([self._whole[self._is_used], spare]).to(device))
        table.padding_idx, table.sparse = self._padding and int(places[self._padding]), sparse
        self._hook = table.register_forward_pre_hook(lambda _, args: places[args[0]])

    @classmethod
    def of(cls, model: nn.Module, collators: Sequence[Collator], sparse: bool) -> Self | None:
        """None for a model whose table must stay whole."""
        tokens = (each(rows)["input_ids"] for each in collators for rows in each_batch(each.lengths, None))
        return cls(model, tokens, sparse) if only_looks_up_tokens(model, sample_of(collators[0])) else None

    def restore(self, weights: dict[str, Tensor]) -> None:
        """Makes the table whole again, in the model and in its trained `weights`."""
        trained = weights[self._name]
        whole = weights[self._name] = self._whole * trained[-1]
        whole[self._is_used] = trained[:-1]
        self._hook.remove()
        self._table.weight, self._table.padding_idx = nn.Parameter(whole), self._padding
        self._table.sparse = False


def only_looks_up_tokens(model: Any, sample: dict[str, Tensor]) -> bool:
    """Whether the table is trained, and has no use but one look-up of the batch's own `input_ids`."""
    try:
        table = model.get_input_embeddings()
    except (AttributeError, NotImplementedError):
        return False
    if type(table) is not nn.Embedding or not table.weight.requires_grad or "input_ids" not in sample:
        return False
    if sum(each is table.weight for each in model.state_dict(keep_vars=True).values()) > 1:
        return False
    network, looked_up = Network(model, "model"), list[Tensor]()

    def cut_off(_: nn.Module, args: tuple, output: Tensor) -> Tensor:
        looked_up.extend(args)
        return output.detach()

    with (
        undisturbed(network),
        network.evaluating(),
        torch.enable_grad(),
        table.register_forward_hook(cut_off),
    ):
        nodes = nodes_before(network.logits_of(model(**sample)))
        has_other_use = any(getattr(node, "variable", None) is table.weight for node in nodes)
    return not has_other_use and len(looked_up) == 1 and torch.equal(looked_up[0], sample["input_ids"])
