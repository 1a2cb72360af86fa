"""The weights that a run holds in memory during each stage's steps, against one model's.

python -m bench.lora [--model distilbert/distilgpt2]

It counts every live parameter of the process, each storage once, whoever holds it.
"""

import argparse
import gc
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest import mock

import torch

from simreg.cli.main import main as simreg
from simreg.training import loop


class Weights(NamedTuple):
    # Bytes in memory, and those of the model with no adapter in the same precision.
    held: int
    plain: int


def live_parameters() -> dict[int, torch.Tensor]:
    gc.collect()
    found = (each for each in gc.get_objects() if type(each) is torch.nn.Parameter and not each.is_meta)
    return {each.data_ptr(): each for each in found}


def weights_in_training(arguments: list[str]) -> dict[str, Weights]:
    """Runs `simreg train`, and measures after each stage's first step."""
    before, update, measured = live_parameters(), loop._Steps.take, {}

    def update_and_measure(steps: Any, *others: Any) -> Any:
        stats, job, engine = update(steps, *others), steps._job, steps._engine
        if job.name not in measured:
            held = sum(each.nbytes for place, each in live_parameters().items() if place not in before)
            own = engine.module.named_parameters()
            plain = sum(each.nbytes for name, each in own if ".default" not in name)
            measured[job.name] = Weights(held, plain)
        return stats

    with mock.patch.object(loop._Steps, "take", update_and_measure):
        if code := simreg(["train", *arguments]):
            raise SystemExit(code)
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    model = parser.parse_args().model
    lines = ["| Training | Precision | One model, MB | With its guide, MB | Ratio |", "|---|---|--:|--:|--:|"]
    for lora, precision in (("null", "fp32"), ("{r: 8}", "fp32"), ("{r: 8}", "bf16")):
        with TemporaryDirectory() as scratch:
            rows = Path(scratch, "rows.csv")
            claims = (
                f"Door {n} is red.,It is {'not ' * (n % 2)}red.,{'ab'[n // 2 % 2]}\n" for n in range(16)
            )
            rows.write_text("evidence,claim,label\n" + "".join(claims))
            settings = {
                "model": model,
                "lora": lora,
                "precision": precision,
                "data": f"{{train: {rows}, eval: {rows}}}",
                "bias": "{kind: partial-input, threshold: 0}",
                "method": "{name: simreg}",
                "train": "{max_steps: 1, batch_size: 4}",
                "baseline": "false",
                "output": Path(scratch, "run"),
            }
            Path(scratch, "recipe.yaml").write_text("".join(f"{k}: {v}\n" for k, v in settings.items()))
            held, plain = weights_in_training([f"{scratch}/recipe.yaml"])["main"]
        name = "In full" if lora == "null" else "LoRA, r = 8"
        lines.append(f"| {name} | {precision} | {plain / 1e6:.0f} | {held / 1e6:.0f} | {held / plain:.3f} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
