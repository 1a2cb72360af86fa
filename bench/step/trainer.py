"""One stage on the trainer's own loop, under DeepSpeed, with its batches, its log and its checks."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import torch

from bench.step.textbook import WEIGHT
from bench.step.workload import CLASSES, Shape, build_model, config_of, draw_lengths
from simreg.data.examples import Examples
from simreg.models.tokenizer import new_tokenizer
from simreg.models.tokens import TokenCollator
from simreg.support.ranks import world
from simreg.support.settings import Precision, Train
from simreg.support.storage.own_files import OwnFiles
from simreg.training import loop
from simreg.training.ds_config import DeepSpeedConfig
from simreg.training.journal import Journal
from simreg.training.objective import Job
from simreg.training.plan import Plan, Regularization
from simreg.training.schedule import Batches


def seconds_a_step(shape: Shape, target: str, precision: Precision, steps: int, step: str = "auto") -> float:
    """Over the second of two epochs of so many steps. On a GPU that must be a multiple of 50."""
    world.join()
    config, random, count = config_of(shape), np.random.default_rng(0), steps * shape.examples
    words = (random.integers(config.vocab_size - 10, size=n - 2) for n in draw_lengths(shape, count))
    texts, gold = (
        [" ".join(f"w{word}" for word in each) for each in words],
        random.integers(CLASSES, size=count),
    )
    examples = Examples.from_columns("random words", texts, None, [*map(str, gold)])
    tokenizer, term = new_tokenizer(examples), None
    if getattr(config, "type_vocab_size", 0) < 2:
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    if target != "plain":
        options = {"target": target, "layers": shape.layers_for(target), "cache_bytes": 0}
        rows = np.ones(count, bool)
        term = Regularization(lambda: build_model(shape, 1, world.device()), None, rows, WEIGHT, options)
    batches = Batches(
        TokenCollator(examples, tokenizer, ["first"], 512, config), gold, Plan(regularization=term)
    )
    settings = Train(
        epochs=2, batch_size=shape.examples, warmup=0, save_steps=10**6, step=step, on_collapse="warn"
    )
    read, times = Journal.read, {}

    def timed(journal: Journal) -> None:
        last = journal.unread[-1].step
        read(journal)
        times[last] = time.perf_counter()

    with TemporaryDirectory() as scratch, mock.patch.object(Journal, "read", timed):
        job = Job(
            target,
            batches,
            settings,
            DeepSpeedConfig.open("zero0", precision),
            OwnFiles(Path(scratch)),
            Path(scratch),
        )
        loop.fit(build_model(shape, 0, torch.device("cpu")), job, keep=lambda *_: None)
    return (times[2 * steps] - times[steps]) / steps
