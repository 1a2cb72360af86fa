"""The one training loop. Every stage and every method runs on it."""

from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from simreg.errors import InputError, Stopped
from simreg.regularizer import Guide, Regularizer
from simreg.settings import Train
from simreg.training import balance, world
from simreg.training.batches import GUIDE_INPUTS, Batches
from simreg.training.checkpoints import Checkpoints
from simreg.training.collapse import CollapseWatch
from simreg.training.ds_config import DeepSpeedConfig
from simreg.training.engine import Engine, NonFiniteGradient
from simreg.training.interrupts import stop_requests
from simreg.training.journal import Journal
from simreg.training.layout import LOG_FILE
from simreg.training.progress import progress_bar, say
from simreg.training.schedule import Schedule

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Job:
    name: str
    batches: Batches
    settings: Train
    deepspeed: DeepSpeedConfig
    # Holds the log and the checkpoints until the stage is finished.
    work: Path


def fit(model: nn.Module, job: Job) -> dict[str, Tensor]:
    """Train from the job's last checkpoint, or from the start, and return the final weights."""
    settings, dtype = job.settings, _DTYPES[job.deepspeed.precision]
    schedule = _schedule(job)
    config = job.deepspeed.resolve(settings, world.size())
    model.to(world.device()).train()
    regularizers, weight = _regularizers(model, job, schedule, config.micro_batch)
    checkpoints = Checkpoints(job.work)
    watch = CollapseWatch(int(settings.warmup * schedule.steps))

    with closing(Engine(model, config, settings, schedule.steps)) as engine:
        done = checkpoints.restore(engine)
        if done:
            say(f"{job.name}: going on from step {done:,}")
            # Cached rows differ from fresh ones in their last bits, so the cache is rebuilt as it was.
            earlier = (draw for draw in islice(schedule, done) if draw.regularized)
            all(regularizers[True].prefetch(job.batches(draw, dtype)) for draw in earlier)
        journal = Journal(job.work / LOG_FILE, job.name, engine, done)

        with stop_requests() as stop, progress_bar(job.name, schedule.steps, done) as advance:
            for step, draw in enumerate(islice(schedule, done, None), start=done + 1):
                _seed(settings.seed, step)
                batch, learning_rate = job.batches(draw, dtype), engine.learning_rate
                try:
                    with engine.update() as backward:
                        stats = regularizers[draw.regularized].backward(batch, through=backward)
                        if not stats.loss.isfinite():
                            raise NonFiniteGradient
                except NonFiniteGradient:
                    problem = f"The {job.name} model's loss or gradient is not finite at step {step:,}"
                    raise InputError(
                        f"{problem}, so training stopped before that update. {_advice(job)}"
                    ) from None

                tokens = int(job.batches.feed.lengths[draw.rows].sum())
                advance(journal.record(step, stats, tokens, learning_rate, weight))
                assert stats.logits is not None
                if symptom := watch.symptom(step, stats.logits, batch["labels"]):
                    say(f"warning: at step {step:,} the {job.name} model {symptom}. {_advice(job)}")
                    watch = CollapseWatch(schedule.steps)

                stopping = world.anywhere(stop.is_set())
                if stopping or (step % settings.save_steps == 0 and step < schedule.steps):
                    checkpoints.save(engine, step)
                if stopping:
                    raise Stopped(f"saved {job.name} at step {step:,}. The same command goes on from there.")
        return engine.weights()


def _seed(seed: int, step: int) -> None:
    """A step's dropout follows from its number, so a checkpoint needs no generator state."""
    torch.manual_seed(int(np.random.SeedSequence([seed, step, world.rank()]).generate_state(1)[0]))


def _schedule(job: Job) -> Schedule:
    plan, everything = job.batches.plan, np.ones(len(job.batches.gold), dtype=bool)
    regularized = plan.regularization.rows if plan.regularization else ~everything
    schedule = Schedule(everything if plan.rows is None else plan.rows, regularized, job.settings)
    if schedule.smallest_batch < world.size():
        raise InputError(
            f"The {job.name} stage has a batch of {schedule.smallest_batch} rows for {world.size()} ranks. "
            "Raise train.batch_size or launch fewer ranks."
        )
    return schedule


def _regularizers(
    model: nn.Module, job: Job, schedule: Schedule, micro_batch: int | None
) -> tuple[dict[bool, Regularizer], float | None]:
    """The step for plain batches and the step for regularized ones, and the latter's weight."""
    plan = job.batches.plan
    shared = {
        "criterion": plan.criterion,
        "token_budget": job.settings.token_budget,
        "micro_batch": micro_batch,
    }
    plain = Regularizer(model, [], **shared)
    if (regularization := plan.regularization) is None:
        return {False: plain}, None
    frozen = regularization.guide().requires_grad_(False).to(world.device())
    guide = Guide(frozen, inputs=GUIDE_INPUTS if regularization.guide_feed else None, same_tokenizer=True)
    options = shared | regularization.options
    if (weight := regularization.weight) is None:
        _seed(job.settings.seed, 0)
        draws = islice((draw for draw in schedule if draw.regularized), balance.BATCHES)
        unit = Regularizer(model, guide, weight=1.0, **options)
        weight = balance.balanced_weight(
            model, plain, unit, (job.batches(draw, torch.float32) for draw in draws)
        )
        say(f"{job.name}: method.weight: auto is {weight:g}")
    frozen.to(_DTYPES[job.deepspeed.precision])
    return {False: plain, True: Regularizer(model, guide, weight=weight, **options)}, weight


def _advice(job: Job) -> str:
    if job.batches.plan.regularization is None:
        return "Lower train.lr" + (", or set precision: bf16." if job.deepspeed.precision == "fp16" else ".")
    return "Lower method.weight tenfold, keep method.apply_to: biased, or lower train.lr."
