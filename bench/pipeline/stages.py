"""A SimReg step on the top layers beside one at full depth, and memory: python -m bench.pipeline.stages"""

import argparse
import json
from pathlib import Path
from statistics import harmonic_mean
from tempfile import TemporaryDirectory

import numpy as np

from bench.loss.machine import describe
from bench.pipeline.scoring import read_pairs
from simreg.support.ranks import world
from simreg.support.settings import Train
from simreg.support.storage.own_files import OwnFiles
from simreg.training.ds_config import DeepSpeedConfig
from simreg.training.plan import Plan, Regularization
from simreg.training.stages.runner import Runner
from simreg.training.stages.stage import Context, Stage
from simreg.training.stages.task import Data, Task

_BATCH, _EPOCHS = 64, 3


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.pipeline.stages", description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--data", type=Path, default=Path("../shared/data/fever/train.jsonl"))
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    world.join()
    task = Task.open(Data(read_pairs(arguments.data, arguments.rows), {}), arguments.model, 256, False)
    depth = task.model.depth
    print(f"{describe()}. {arguments.model}. Tokens a second, and the process's peak so far.\n")
    print("| Round | Layers trained | First pass | Later passes | Peak MiB |\n|--:|--:|--:|--:|--:|")
    for number in range(1, arguments.rounds + 1):
        for top in (None, depth // 2):
            settings = Train(epochs=_EPOCHS, batch_size=_BATCH, top_layers=top)
            every_row = np.ones(len(task.gold), dtype=bool)
            plan = Plan(
                regularization=Regularization(lambda: task.model.build(None), None, every_row, 10.0, {})
            )
            with TemporaryDirectory() as scratch:
                runner = Runner(task, settings, DeepSpeedConfig.open("zero0", None), OwnFiles(Path(scratch)))
                trained = runner.run(Stage("main", plan), Context(task, settings, {}))
                lines = (trained.folder / "simreg/log.jsonl").read_text().splitlines()
            log = [json.loads(line) for line in lines]
            rates, first = [line["tokens_per_second"] for line in log], len(log) // _EPOCHS
            passes = " | ".join(f"{harmonic_mean(each):,.0f}" for each in (rates[:first], rates[first:]))
            peak = log[-1]["peak_memory_bytes"] / 2**20
            print(f"| {number} | {top or 'all'} | {passes} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
