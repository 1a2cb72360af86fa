"""The bytes that one rank sends in a step, against ranks and tokens.

python -m bench.scale.exchange

Linux only: the count is the kernel's, of all that the process writes, so it includes gloo's own headers.
"""

import argparse
from collections.abc import Callable
from functools import partial

import psutil
import torch
from transformers import BertConfig, BertForSequenceClassification

from simreg import Regularizer
from simreg.support.ranks import world
from simreg.support.settings import Train
from simreg.training.ds_config import DeepSpeedConfig
from simreg.training.engine import Engine
from tests.scale.processes import results_of

WIDTH, LENGTH, LAYERS = 128, 32, [0, 1, 2]
TOKENS = (128, 512, 2048, 16384)
CONFIGS = ("zero0", "zero2", "zero3")


def bert_tiny(seed: int) -> torch.nn.Module:
    torch.manual_seed(seed)
    shape = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 4 * WIDTH}
    return BertForSequenceClassification(BertConfig(hidden_size=WIDTH, **shape))


def own_share(tokens: int) -> dict[str, torch.Tensor]:
    torch.manual_seed(world.rank())
    examples = len(range(world.rank(), tokens // LENGTH, world.size()))
    return {"input_ids": torch.randint(1, 1000, (examples, LENGTH)), "labels": torch.randint(2, (examples,))}


def sent_by(action: Callable[[], object]) -> int:
    world.anywhere(False)
    before = psutil.Process().io_counters().write_chars
    action()
    world.anywhere(False)
    return psutil.Process().io_counters().write_chars - before


def plain_step(engine: Engine) -> None:
    with engine.update() as backward:
        Regularizer(engine.module, []).backward(own_share(TOKENS[0]), through=backward)


def measure() -> dict[int | str, int]:
    world.join()
    sent: dict[int | str, int] = {}
    regularizer = Regularizer(bert_tiny(0), bert_tiny(1), LAYERS, cache_bytes=0)
    for tokens in (TOKENS[0], *TOKENS):
        # Without a backward pass, so that the ranks' gradients are not part of this count.
        sent[tokens] = sent_by(partial(regularizer.backward, own_share(tokens), through=lambda loss: None))
    for name in CONFIGS:
        engine = Engine(
            bert_tiny(0), DeepSpeedConfig.open(name, None).resolve(Train(), world.size()), Train(), 3
        )
        # ZeRO-3 spends its first steps learning the order of the layers.
        sent[name] = [sent_by(partial(plain_step, engine)) for _ in range(3)][-1]
        engine.close()
    return sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    counts = parser.parse_args().ranks
    results = [results_of(measure, ranks=ranks) for ranks in counts]
    print("| MB sent by the busiest rank |", " | ".join(f"{ranks} ranks" for ranks in counts), "|")
    print("|---" * (len(counts) + 1) + "|")
    for key in (*TOKENS, *CONFIGS):
        title = f"Similarity, {key:,} tokens" if isinstance(key, int) else f"Plain step, `{key}`"
        cells = (f"{max(sent[key] for sent in by_rank) / 1e6:.2f}" for by_rank in results)
        print(f"| {title} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
