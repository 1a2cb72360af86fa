"""The one training loop. Every stage and every method runs on it."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from typing import TypeVar

from torch import Tensor, nn

from simreg.errors import InputError, Stopped, is_out_of_memory
from simreg.models.cpu_products import fast_products
from simreg.models.stack import train_only_top
from simreg.models.used_rows import UsedRows
from simreg.step import Outcome, OwnedRegularizer
from simreg.support.console import progress_bar, say
from simreg.support.ranks import world
from simreg.support.ranks.signals import stop_requests
from simreg.support.storage.layout import LOG_FILE
from simreg.training.checkpoints import Checkpoints
from simreg.training.collapse import Collapse, Collapsed, CollapseWatch, logits_in_training
from simreg.training.engine import Engine, NonFiniteGradient
from simreg.training.journal import Entry, Journal
from simreg.training.monitors import Monitors
from simreg.training.objective import Job, Objective
from simreg.training.schedule import Draw, Schedule, seed_step
from simreg.training.stopping import Score, Stopping

Result = TypeVar("Result")


def fit(model: nn.Module, job: Job, keep: Callable[[dict[str, Tensor], str], None]) -> None:
    """Train from the last checkpoint, or from the start.

    The first rank gets to `keep` the final weights, and the name of the step that trained them.
    """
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
    # ZeRO takes each gradient away as it comes, and a GPU or the packed step fills a dense one anyway.
    sparse = config.stage == 0 and world.device().type == "cpu" and settings.step != "packed"
    collators = dict.fromkeys([job.batches.collator, (job.validation or job.batches).collator])
    used_rows = UsedRows.of(model, [*collators], sparse) if has_fast_paths else None
    watch = CollapseWatch(job.batches, dtype, int(settings.warmup * schedule.steps), schedule.steps)
    stopping = Stopping(settings.patience, bool(job.validation and job.validation.by_loss))
    eval_steps = settings.eval_steps or schedule.epoch_steps

    with ExitStack() as stack:
        engine = stack.enter_context(closing(Engine(model, config, settings, schedule.steps)))
        stack.enter_context(fast_products(world.device(), "bf16" in job.deepspeed.precision))
        done, state = checkpoints.restore(engine, job.batches.initial_state, stopping)
        if done:
            say(f"{job.name}: going on from step {done:,}")
        steps = _Steps(job, engine, objective.regularizer(engine.module))
        steps.prepare(schedule, done)
        monitors = stack.enter_context(closing(Monitors(job.deepspeed.monitors, job.files.root, job.name)))
        layers = steps.regularizer.layer_pairs
        journal = Journal(job.work / LOG_FILE, monitors, layers, done, job.batches.plan.has_labels)
        stop = stack.enter_context(stop_requests())
        advance = stack.enter_context(progress_bar(job.name, schedule.steps, done))

        for step, draw in enumerate(islice(schedule, done, None), start=done + 1):
            logged = {"lr": engine.learning_rate, "weight": objective.weight if draw.regularized else None}
            logged["loss_scale"] = engine.loss_scale
            try:
                outcome = steps.take(draw, step, state)
            except NonFiniteGradient:
                _read(journal, job)
                raise _not_finite(job, step) from None
            state = job.batches.next_state(state, draw, outcome.stats.logits)
            tokens = int(job.batches.collator.lengths[draw.rows].sum())
            journal.unread.append(Entry(step, outcome, engine.gradient_norm(), tokens, logged))

            ending: BaseException | None = None
            if world.anywhere(stop.is_set()):
                ending = Stopped(f"saved {job.name} at step {step:,}. The same command goes on from there.")
            saves, is_last, score = step % settings.save_steps == 0, step == schedule.steps, None
            if job.validation and (step % eval_steps == 0 or is_last):
                score = _score(job, objective, engine)
                logged["validation_score"], logged["validation_loss"] = score
            if ending or saves or is_last or score or watch.is_due(step) or not _works_behind():
                _read(journal, job)
            if watch.is_due(step):
                with job.deepspeed.autocast(), objective.fast_paths():
                    collapsed = _judge(job, step, watch.check(step, engine.module))
                ending = ending or collapsed
            advance(journal.remark)
            if score:
                stopping.note(score, engine.weights)
            if stopping.has_stalled:
                break
            if not is_last and (ending or saves):
                checkpoints.save(engine, step, state, stopping)
                if ending:
                    raise ending

        is_best_kept = stopping.patience and stopping.scores
        if is_best_kept and (best := (stopping.best_place + 1) * eval_steps) < step:
            say(f"{job.name}: stopped at step {step:,}, and keeps the weights of step {best:,}")
        weights = stopping.best if is_best_kept else engine.weights()
        if used_rows and weights:
            used_rows.restore(weights)
        world.on_first(lambda: keep(weights, "packed" if steps.regularizer.is_packed else "generic"))
        if world.anywhere(stop.is_set()):
            raise Stopped(f"{job.name} is finished and saved. The same command goes on from there.")


class _Steps:
    """A process that runs out of memory before an update tries again with less."""

    def __init__(self, job: Job, engine: Engine, regularizer: OwnedRegularizer) -> None:
        self._job, self._engine, self.regularizer = job, engine, regularizer
        self._batch = partial(job.batches, dtype=job.deepspeed.weights_dtype)
        self._is_updating = False

    def prepare(self, schedule: Schedule, done: int) -> None:
        with self._job.deepspeed.autocast():
            if self.regularizer.wants_packing:
                draws = self._job.batches.largest(islice(schedule, done, None))
                largest = {kind: self._batch(draw) for kind, draw in draws.items()}
                self._within_memory(done + 1, partial(self.regularizer.prepare, largest))
            self.regularizer.refill(self._batch(draw) for draw in islice(schedule, done) if draw.regularized)

    def take(self, draw: Draw, step: int, state: Tensor) -> Outcome:
        def update() -> Outcome:
            seed_step(self._job.settings.seed, step, world.rank())
            batch = self._batch(draw, state=state)
            with self._engine.update() as backward, self._job.deepspeed.autocast():
                outcome = self.regularizer.take(batch, draw.regularized, backward, self._engine.adopt)
                self._is_updating = True
            return outcome

        return self._within_memory(step, update)

    def _within_memory(self, step: int, action: Callable[[], Result]) -> Result:
        while True:
            self._is_updating = False
            try:
                return action()
            except (RuntimeError, MemoryError) as error:
                # Other ranks, or ZeRO's shards, would hold a part of the abandoned step.
                can_repeat = world.size() == 1 and not (self._is_updating or self._engine.has_sharded_state)
                if not (
                    can_repeat and is_out_of_memory(error) and (change := self.regularizer.use_less_memory())
                ):
                    raise
            say(f"warning: {self._job.name} ran out of memory at step {step:,}, and goes on {change}.")


def _score(job: Job, objective: Objective, engine: Engine) -> Score:
    """The first rank's, so that all ranks stop together."""
    validation = job.validation
    assert validation is not None
    with job.deepspeed.autocast(), objective.fast_paths():
        logits = logits_in_training(
            engine.module, validation.collator, validation.rows, job.deepspeed.weights_dtype
        )
    return world.on_first(lambda: validation.score(logits.nan_to_num().double().numpy()))


def _works_behind() -> bool:
    """Whether the device runs behind the host, so that reading a result means waiting for it."""
    return world.device().type != "cpu"


def _read(journal: Journal, job: Job) -> None:
    try:
        journal.read()
    except NonFiniteGradient as error:
        raise _not_finite(job, *error.args) from None


def _not_finite(job: Job, step: int) -> InputError:
    return InputError(
        f"The {job.name} model's loss or gradient is not finite at step {step:,}, so training stopped, and "
        f"that update is not kept. {_advice(job)}"
    )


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
