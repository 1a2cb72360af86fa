"""Checks a run's stages, and trains each one unless a finished stage has its key."""

import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from pathlib import Path
from types import MappingProxyType

import numpy as np
import torch
from torch import Tensor, nn

from simreg.data.edits import edited_at_random
from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.models.lower_states import Frozen
from simreg.models.pretrained import skeleton
from simreg.models.spec import ModelSpec
from simreg.models.stack import stack_of
from simreg.models.transformer import TransformerSpec
from simreg.step import Network, RowCache, Unsupported, about, describe
from simreg.support.console import say
from simreg.support.ranks import world
from simreg.support.settings import FREE_KEYS, Train
from simreg.support.storage.layout import CANDIDATES, CARD_FILE, LOG_FILE, MODEL, NOTES, WORK
from simreg.support.storage.own_files import OwnFiles
from simreg.training.ds_config import DeepSpeedConfig, import_deepspeed
from simreg.training.journal import LostDigits
from simreg.training.loop import fit
from simreg.training.objective import Job
from simreg.training.plan import Plan
from simreg.training.schedule import Batches
from simreg.training.stages.multi_label import output_by_output
from simreg.training.stages.stage import Assembly, Context, Stage, plan_of
from simreg.training.stages.task import Task
from simreg.training.stages.trained import Trained, fingerprint, is_whole, key_of, stages_in
from simreg.training.stages.validation import Watched

# A logit that takes a class out of the softmax, in any precision.
_RULED_OUT = -1e4


class NotTrained(Exception):
    """A dry run has come to a model that it would have to train."""


@dataclass
class Runner:
    task: Task
    settings: Train
    deepspeed: DeepSpeedConfig
    files: OwnFiles
    # Other runs, whose finished stages it may copy.
    lenders: Sequence[OwnFiles] = ()
    # Where stages of this very recipe lie finished under other keys than today's. Both are within the run.
    adopted: Mapping[str, str] = field(default_factory=dict)
    # The folder of its stages, within the run's.
    part: str = "."
    # A dry run writes nothing. It takes finished stages where they lie, and raises NotTrained for others.
    is_dry: bool = False
    trained: dict[str, Trained] = field(default_factory=dict)
    # For `train.top_layers`. A runner made by `dataclasses.replace` shares it.
    lower_states: RowCache = field(default_factory=RowCache)
    # For `train.eval_steps` and `train.patience`.
    watched: Watched | None = None

    @property
    def output(self) -> Path:
        return self.files.root / self.part

    def check(self, stages: Sequence[Stage]) -> dict[str, str]:
        """Refuses what would fail later. Returns a digest of each stage's starting model and own data."""
        models: dict[str, str] = {}
        for stage in stages:
            if stage.name in (*models, WORK, MODEL, CANDIDATES) or not re.fullmatch(
                r"[a-z0-9][\w-]*", stage.name
            ):
                raise InputError(f"'{stage.name}' cannot name a stage: it is taken, or is no plain word.")
            try:
                for name in set(stage.sources) - models.keys():
                    raise InputError(f"it needs '{name}', and no earlier stage has that name.")
                settings = self.settings.overridden(stage.declared.train)
                self.deepspeed.resolve(settings, world.size())
                if settings.balance == "groups":
                    self.task.data.groups(self.task.data.train)
                self._frozen(stage.model or self.task.model, settings)
                if settings.step == "packed" and not stage.assemble:
                    self._check_packing(stage.model or self.task.model)
                rows = stage.declared.held_out if stage.examples is None else stage.examples.fingerprint
                models[stage.name] = fingerprint((stage.model or self.task.model).identity(), rows)
            except InputError as error:
                raise InputError(f"The {stage.name} stage: {error}") from None
        return models

    def run(self, stage: Stage, context: Context) -> Trained:
        if not self.trained.keys() >= set(stage.sources):
            raise NotTrained
        context, spec = (
            replace(context, trained=MappingProxyType(self.trained)),
            stage.model or self.task.model,
        )
        if stage.assemble:
            trained = self._assemble(stage, spec, stage.assemble(context))
        else:
            examples = self.task.data.train if stage.examples is None else stage.examples
            plan = plan_of(stage, context)
            plan = replace(plan, start=self.trained[stage.start].folder if stage.start else plan.start)
            if plan.has_labels:
                plan, examples = (
                    self._with_loss(self._weighted(plan, examples), examples),
                    self._edited(examples),
                )
            trained = self._train(stage, spec, examples, plan)
        self.trained[stage.name] = trained
        if stage.review and not self.is_dry:
            stage.review(context)
        return trained

    def finished(self, name: str) -> Trained | None:
        """The stage that lies under this name, whatever its key."""
        folder = self.output / name
        key = world.on_first(lambda: is_whole(folder, self.files) and key_of(folder))
        if key:
            return self._place(name, self.task.model, key, None, None)
        return None

    def for_candidate(self, name: str) -> "Runner":
        """It goes on from the stages so far in a folder of its own."""
        return replace(self, part=f"{CANDIDATES}/{name}", trained=dict(self.trained))

    def _weighted(self, plan: Plan, examples: Examples) -> Plan:
        """With the data's own weights. Balance comes last, so that no method's weights count it twice."""
        weights, balance = plan.weights, self.settings.overridden(plan.train).balance
        if "weight" in examples.table.column_names:
            weights = (examples.column("weight").to_numpy() * (1.0 if weights is None else weights.T)).T
        if balance != "none" and plan.sampling is None:
            ids = self.task.gold_of(examples)
            if balance == "groups":
                groups = self.task.data.groups(examples)
                ids = (ids.T * len(groups.attribute_names) + groups.attribute).T
            weights = _balanced(ids, weights, plan.rows)
        return replace(plan, weights=weights)

    def _with_loss(self, plan: Plan, examples: Examples) -> Plan:
        """A class of the user's model that the rows lack stays out of the loss, which would train it away."""
        criterion = plan.criterion or _cross_entropy
        if examples.outputs:
            return output_by_output(plan, criterion, (len(examples), len(examples.outputs)))
        if len(self.task.labels) == len(self.task.data.train.label_names):
            return plan
        offsets = torch.from_numpy(np.where(self.task.has_rows, 0, _RULED_OUT)).float().to(world.device())
        # By its module, the step tells a criterion of ours from a plug-in's, which no graph may freeze.
        shifted = wraps(criterion)(lambda logits, labels, **more: criterion(logits + offsets, labels, **more))
        return replace(plan, criterion=shifted)

    def _edited(self, examples: Examples) -> Examples:
        """So that training keeps what the model was mended for before."""
        edits = self.task.kept_edits
        if not edits:
            return examples
        return examples.with_texts(edited_at_random(examples.texts(), edits, np.random.default_rng(0)))

    def _check_packing(self, spec: ModelSpec) -> None:
        """A small network of our own, such as the one for word overlap, has no packed step to ask for."""
        if not isinstance(spec, TransformerSpec):
            return
        try:
            if spec.lora or self.deepspeed.stage == 3 or self.deepspeed.precision == "fp16":
                raise Unsupported("it has no LoRA, ZeRO-3 or fp16")
            with about("model"):
                describe(Network(skeleton(spec.config, spec.allow_code), "model"), needs_head=True)
        except Unsupported as reason:
            raise reason.refusal() from None

    def _frozen(self, spec: ModelSpec, settings: Train) -> Frozen | None:
        """Another model than the run's own trains whole, unless it is pretrained and has more layers."""
        top = settings.top_layers
        if top is None or not isinstance(spec, TransformerSpec):
            return None
        own, depth = self.task.model, len(stack_of(skeleton(spec.config, spec.allow_code)))
        if (spec.source, spec.depth) != (own.source, own.depth):
            if spec.source is None or depth <= top:
                return None
        elif own.lora:
            raise InputError(
                "train.top_layers and lora do not go together. Remove one of them; "
                "lora.layers_to_transform limits an adapter to some layers."
            )
        elif depth < top:
            has = f"only {depth}" if depth else "no single stack of layers to cut in two"
            raise InputError(f"train.top_layers is {top}, and the model has {has}.")
        self.lower_states.budget_bytes = settings.cache_gib * 2**30
        return Frozen(top, self.lower_states)

    def _train(self, stage: Stage, spec: ModelSpec, examples: Examples, plan: Plan) -> Trained:
        settings = self.settings.overridden(plan.train)
        frozen = self._frozen(spec, settings)
        sources = [self.trained[name].key for name in stage.sources]
        watched = self.watched if plan.held_out is None else Watched(self.task, np.flatnonzero(plan.held_out))
        watched = watched if settings.is_watched and plan.has_labels else None
        key = fingerprint(
            spec.identity(),
            examples.fingerprint,
            # A key that a later release adds leaves the stages of earlier ones as they are.
            settings.model_dump(
                exclude=FREE_KEYS | (set() if frozen else {"top_layers"}), exclude_defaults=True
            ),
            [self.deepspeed.entries, self.deepspeed.precision],
            plan.identity(),
            plan.start and (key_of(plan.start) or self.task.spec(str(plan.start)).identity()),
            (plan.criterion or plan.state) and [stage.depends_on, sources],
            *([watched.identity()] if watched else []),
        )
        trained = self._place(stage.name, spec, key, settings.token_budget, frozen)
        finished = self._take_finished(trained)
        if finished:
            return finished
        if self.is_dry:
            raise NotTrained
        work = world.on_first(lambda: self._work_folder(f"{stage.name}-{key[:12]}"))
        if world.anywhere(not work.is_dir() or not work.name.endswith(key[:12])):
            raise InputError(
                f"The ranks do not see the same {self.output}, model or data. With several machines, "
                "put them on a file system that all of them share."
            )
        batches = Batches(spec.collator(examples), self.task.gold_of(examples), plan)
        if settings.step == "packed" and not isinstance(spec, TransformerSpec):
            settings = settings.overridden({"step": "auto"})
        validation = watched.validation(spec) if watched else None
        for reads_late in (True, False):
            torch.manual_seed(settings.seed)
            model = spec.build(settings.dropout, plan.start)
            job = Job(
                stage.name,
                batches,
                settings,
                self.deepspeed,
                self.files,
                work,
                frozen,
                validation,
                reads_late,
            )
            with suppress(LostDigits):
                fit(model, job, keep=partial(_save, trained, model, work))
                break
            say(f"{stage.name}: CKA needs float64 here, so the stage goes back, and then waits in each step.")
        return trained

    def _assemble(self, stage: Stage, spec: ModelSpec, assembly: Assembly) -> Trained:
        frozen = self._frozen(spec, self.settings.overridden(dict(stage.train)))
        trained = self._place(stage.name, spec, fingerprint(assembly.identity), None, frozen)

        def write() -> None:
            with trained.drafting(assembly.logits) as draft:
                assembly.save(draft)

        if not assembly.logits and (finished := self._take_finished(trained)):
            return finished
        if self.is_dry:
            raise NotTrained
        # Saving would import it otherwise, and let its warnings through.
        import_deepspeed()
        world.on_first(write)
        return trained

    def _place(
        self, name: str, spec: ModelSpec, key: str, token_budget: int | None, frozen: Frozen | None
    ) -> Trained:
        classes = len(self.task.labels)
        return Trained(
            name, spec, self.output / name, key, classes, self.files, token_budget, self.is_dry, frozen
        )

    def _take_finished(self, wanted: Trained) -> Trained | None:
        found = world.on_first(lambda: self._find_and_copy(wanted))
        return found and replace(wanted, folder=found[0], key=found[1])

    def _find_and_copy(self, wanted: Trained) -> tuple[Path, str] | None:
        places = [(self.files, wanted.folder)]
        places += [(run, folder) for run in (self.files, *self.lenders) for folder in stages_in(run)]
        alike = [(run, folder) for run, folder in places if key_of(folder) == wanted.key]
        earlier = self.adopted.get(wanted.folder.relative_to(self.files.root).as_posix())
        adopted = self.files.root / earlier if earlier else None
        if adopted and key_of(adopted) and wanted.spec.has_saved(adopted):
            alike.insert(0, (self.files, adopted))
        run, found = next(((run, each) for run, each in alike if is_whole(each, run)), (self.files, None))
        if found is None:
            return None
        key = key_of(found) or wanted.key
        if self.is_dry:
            return found, key
        if found != wanted.folder:
            with self.files.drafting(wanted.folder) as draft:
                run.copy(found, draft, leaving_out=[CARD_FILE])
        source = "already trained" if found in (wanted.folder, adopted) else f"the same as {found}"
        say(f"{wanted.name}: {source}")
        return wanted.folder, key

    def _work_folder(self, name: str) -> Path:
        self.files.add((work := self.output / WORK / name) / LOG_FILE)
        work.mkdir(parents=True, exist_ok=True)
        return work


def _balanced(ids: np.ndarray, weights: np.ndarray | None, rows: np.ndarray | None) -> np.ndarray:
    """Each id has the same weight in all. A second axis is that of several labels."""
    if ids.ndim > 1:
        given = (x if x is None else np.broadcast_to(x.T, ids.T.shape) for x in (weights, rows))
        by_output = ([None] * ids.shape[1] if each is None else each for each in given)
        return np.column_stack([*map(_balanced, ids.T, *by_output)])
    weights = np.ones(len(ids)) if weights is None else weights
    totals = np.bincount(ids, weights if rows is None else weights * rows)
    return weights * (totals[totals > 0].mean() / np.where(totals > 0, totals, np.inf))[ids]


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits, labels, reduction="none")


def _save(trained: Trained, model: nn.Module, work: Path, weights: dict[str, Tensor], step: str) -> None:
    with trained.drafting({}, step=step) as draft:
        trained.spec.save(model, weights, draft)
        shutil.copy(work / LOG_FILE, draft / NOTES)
    trained.files.remove(work)
