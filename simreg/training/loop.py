"""The one training loop. Every stage and every method runs on it."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from simreg.console import progress_bar, say
from simreg.errors import InputError, Stopped, is_out_of_memory
from simreg.models.cpu_products import fast_products
from simreg.models.stack import train_only_top
from simreg.models.used_rows import UsedRows
from simreg.ranks import world
from simreg.ranks.signals import stop_requests
from simreg.regularizer import Regularizer, StepStats
from simreg.regularizer.step import check_replays
from simreg.storage.layout import LOG_FILE
from simreg.training.checkpoints import Checkpoints
from simreg.training.collapse import Collapse, Collapsed, CollapseWatch
from simreg.training.engine import Engine, NonFiniteGradient
from simreg.training.journal import Journal, Monitors
from simreg.training.objective import Job, Objective
from simreg.training.schedule import Draw, Schedule, seed_step


def fit(model: nn.Module, job: Job, keep: Callable[[dict[str, Tensor]], None]) -> None:
    """Train from the last checkpoint, or from the start. The first rank gets to `keep` the final weights."""
    settings, dtype = job.settings, job.deepspeed.weights_dtype
    schedule = Schedule.of(job.batches.plan, len(job.batches.gold), settings)
    config = job.deepspeed.resolve(settings, world.size())
    model.to(world.device()).train()
    if job.frozen:
        train_only_top(model, job.frozen.top_layers)
    checkpoints = Checkpoints(job.files, job.work)
    # Under ZeRO-3 every rank must run every layer equally often.
    has_fast_paths = config.stage < 3
    objective = Objective(job, model, schedule, config, has_fast_paths)
    # ZeRO takes each gradient away as it comes, and a GPU fills a dense one in no time.
    sparse = config.stage == 0 and world.device().type == "cpu"
    used_rows = UsedRows.of(model, job.batches.collator, sparse) if has_fast_paths else None
    watch = CollapseWatch(job.batches, dtype, int(settings.warmup * schedule.steps), schedule.steps)

    with ExitStack() as stack:
        engine = stack.enter_context(closing(Engine(model, config, settings, schedule.steps)))
        stack.enter_context(fast_products(world.device(), "bf16" in job.deepspeed.precision))
        regularizers = objective.regularizers(engine.module)
        initial = job.batches.plan.state.initial if job.batches.plan.state else np.zeros(0)
        done, state = checkpoints.restore(engine, initial)
        if done:
            say(f"{job.name}: going on from step {done:,}")
            # Cached rows differ from fresh ones in their last bits, so the cache is rebuilt as it was.
            earlier = (draw for draw in islice(schedule, done) if draw.regularized)
            with objective.running(regularizers.get(True)):
                all(regularizers[True].prefetch(job.batches(draw, dtype)) for draw in earlier)
        monitors = stack.enter_context(closing(Monitors(job.deepspeed.monitors, job.files.root, job.name)))
        layers = regularizers[True].layer_pairs if True in regularizers else []
        journal = Journal(job.work / LOG_FILE, monitors, layers, done, job.batches.plan.has_labels)
        stop = stack.enter_context(stop_requests())
        advance = stack.enter_context(progress_bar(job.name, schedule.steps, done))

        for step, draw in enumerate(islice(schedule, done, None), start=done + 1):
            lr, scale = engine.learning_rate, engine.loss_scale
            try:
                stats = _update(job, engine, objective, regularizers, draw, step, state)
            except NonFiniteGradient:
                raise InputError(
                    f"The {job.name} model's loss or gradient is not finite at step {step:,}, so training "
                    f"stopped, and that update is not kept. {_advice(job)}"
                ) from None

            state = job.batches.next_state(state, draw, stats.logits)
            tokens = int(job.batches.collator.lengths[draw.rows].sum())
            weight = objective.weight if draw.regularized else None
            advance(journal.record(step, stats, tokens, lr=lr, weight=weight, loss_scale=scale))
            with objective.running():
                ending: BaseException | None = _judge(job, step, watch.check(step, engine.module))
            if world.anywhere(stop.is_set()):
                ending = Stopped(f"saved {job.name} at step {step:,}. The same command goes on from there.")
            if step < schedule.steps and (ending or step % settings.save_steps == 0):
                checkpoints.save(engine, step, state)
                if ending:
                    raise ending

        weights = engine.weights()
        if used_rows and weights:
            used_rows.restore(weights)
        world.on_first(lambda: keep(weights))
        if world.anywhere(stop.is_set()):
            raise Stopped(f"{job.name} is finished and saved. The same command goes on from there.")


def _update(
    job: Job,
    engine: Engine,
    objective: Objective,
    regularizers: dict[bool, Regularizer],
    draw: Draw,
    step: int,
    state: np.ndarray,
) -> StepStats:
    """One update of the weights. A process that runs out of memory before it tries again with less."""
    while True:
        seed_step(job.settings.seed, step, world.rank())
        batch, stats = job.batches(draw, job.deepspeed.weights_dtype, state), None
        objective.mismatches.clear()
        try:
            with (
                engine.update() as backward,
                objective.running(regularizer := regularizers[draw.regularized]),
            ):
                stats = regularizer.backward(batch, through=backward)
            return _on_host(stats, engine.gradient_norm(), objective.mismatches)
        except (RuntimeError, MemoryError) as error:
            # Other ranks, or ZeRO's shards, would hold a part of the abandoned step.
            can_repeat = stats is None and world.size() == 1 and not engine.has_sharded_state
            if not (can_repeat and is_out_of_memory(error)):
                raise
            change = objective.use_less_memory(regularizers, engine.module)
            if change is None:
                raise
        say(f"warning: {job.name} ran out of memory at step {step:,}, and goes on {change}.")


def _on_host(stats: StepStats, gradient_norm: Tensor, mismatches: list[Tensor]) -> StepStats:
    """The step's one wait for the device. It comes after the update, but before anything is saved."""
    assert stats.logits is not None
    parts = gradient_norm, stats.loss, stats.cross_entropy, stats.similarity, stats.logits, *mismatches
    read = torch.cat([each.flatten().float() for each in parts]).cpu().split([each.numel() for each in parts])
    norm, loss, cross_entropy, similarity, logits, *mismatches = map(Tensor.view_as, read, parts)
    check_replays(mismatches)
    if not (norm + loss).isfinite():
        raise NonFiniteGradient
    return StepStats(loss, cross_entropy, similarity, logits, stats.chunks)


def _judge(job: Job, step: int, collapse: Collapse | None) -> Exception | None:
    """A plain stage gets only a late warning: it may be slow to start, or a bias model with no shortcut."""
    if collapse is None:
        return None
    finding = f"step {step:,} the {job.name} model {collapse.symptom}"
    is_regularized = job.batches.plan.regularization is not None
    if collapse.is_lasting and is_regularized and job.settings.on_collapse == "stop":
        return Collapsed(
            f"At {finding}, as it has for {collapse.steps:,} steps. {_advice(job)} "
            "To go on from here regardless, add train.on_collapse=warn."
        )
    if collapse.is_lasting or (is_regularized and collapse.steps == 0):
        say(f"warning: at {finding}. If that lasts: {_advice(job)}")
    return None


def _advice(job: Job) -> str:
    precision = " fp16 overflows easily: try precision: bf16." if job.deepspeed.precision == "fp16" else ""
    if job.batches.plan.regularization is None:
        return f"Lower train.lr.{precision}"
    return f"Lower method.weight tenfold, keep method.apply_to: biased, or lower train.lr.{precision}"
