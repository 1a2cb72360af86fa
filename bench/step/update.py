"""Counts the operations and host reads of one update in each precision: python -m bench.step.update"""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import BertConfig, BertForSequenceClassification

from simreg.support.ranks import world
from simreg.support.settings import Precision, Train
from simreg.training.ds_config import DeepSpeedConfig
from simreg.training.engine import Engine


class _Counter(TorchDispatchMode):
    operations = reads = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        self.operations += not func.is_view
        self.reads += func is torch.ops.aten._local_scalar_dense.default
        return func(*args, **(kwargs or {}))


def count_update(precision: Precision, layers: int = 12) -> tuple[int, int]:
    """The host reads and operations of ZeRO-0's second update, without the forward and backward pass."""
    world.join()
    config = BertConfig(vocab_size=50, hidden_size=12, intermediate_size=12, num_hidden_layers=layers)
    model, deepspeed = BertForSequenceClassification(config), DeepSpeedConfig.open("zero0", precision)
    engine = Engine(model, deepspeed.resolve(Train(), 1), Train(), steps=10)
    for _ in range(2):
        counter, update = _Counter(), engine.update()
        backward = update.__enter__()
        with deepspeed.autocast():
            loss = model(torch.arange(8, device=world.device())[None]).logits.float().sum()
        backward(loss)
        with counter:
            update.__exit__(None, None, None)
    engine.close()
    return counter.reads, counter.operations


if __name__ == "__main__":
    print("| Precision | Host reads | Operations |\n|---|--:|--:|")
    for each in ("fp32", "bf16-mixed", "bf16"):
        print("| {} | {} | {:,} |".format(each, *count_update(each)))
