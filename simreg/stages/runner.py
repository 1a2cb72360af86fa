"""Checks a run's stages, and trains each one unless a finished stage has its key."""

import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from simreg.console import say
from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.models.learner import Learner
from simreg.models.lower_states import Frozen, StateCache
from simreg.models.pretrained import skeleton
from simreg.models.stack import stack_of
from simreg.models.transformer import TransformerLearner
from simreg.ranks import world
from simreg.settings import FREE_KEYS, Train
from simreg.stages.stage import Assembly, Stage, plan_of
from simreg.stages.task import Task
from simreg.stages.trained import Trained, fingerprint, is_whole, key_of
from simreg.storage.files import drafting, remove
from simreg.storage.layout import CANDIDATES, LOG_FILE, NOTES, WORK, stage_folder
from simreg.training.batches import Batches
from simreg.training.deepspeed_setup import import_deepspeed
from simreg.training.ds_config import DeepSpeedConfig
from simreg.training.job import Job
from simreg.training.loop import fit
from simreg.training.plan import Plan


class NotTrained(Exception):
    """A dry run has come to a model that it would have to train."""


@dataclass
class Runner:
    task: Task
    settings: Train
    deepspeed: DeepSpeedConfig
    output: Path
    reuse: Sequence[Path] = ()
    # The key under which an earlier format stored a stage.
    former_key: Callable[[Stage, Plan | None], str | None] = lambda stage, plan: None
    # A dry run writes nothing. It takes finished stages where they lie, and raises NotTrained for others.
    is_dry: bool = False
    trained: dict[str, Trained] = field(default_factory=dict)
    # The finished stages that leave no model.
    derived: set[str] = field(default_factory=set)
    # For `train.top_layers`. A runner made by `dataclasses.replace` shares it.
    lower_states: StateCache = field(default_factory=StateCache)

    def check(self, stages: Sequence[Stage]) -> dict[str, str]:
        """Refuses what would fail later. Returns a digest of each stage's starting model and own data."""
        models: dict[str, str] = {}
        derived = {stage.name for stage in stages if stage.derive}
        for stage in (each for each in stages if not each.derive):
            if stage.name in (*models, WORK, "model") or not re.fullmatch(r"[a-z0-9][\w-]*", stage.name):
                raise InputError(f"'{stage.name}' cannot name a stage: it is taken, or is no plain word.")
            try:
                for name in set(stage.sources) - models.keys() - derived:
                    raise InputError(f"it needs '{name}', and no earlier stage has that name.")
                own = stage.plan.train if isinstance(stage.plan, Plan) else {}
                settings = self.settings.overridden({**stage.train, **own})
                self.deepspeed.resolve(settings, world.size())
                if settings.balance == "groups":
                    self.task.data.groups(self.task.data.train)
                self._frozen(stage.model or self.task.model, settings)
                rows = None if stage.examples is None else stage.examples.fingerprint
                models[stage.name] = fingerprint((stage.model or self.task.model).identity(), rows)
            except InputError as error:
                raise InputError(f"The {stage.name} stage: {error}") from None
        return models

    def advance(self, stage: Stage, evidence: Any) -> Any:
        """Runs a stage, and returns the evidence for those after it."""
        if not {*self.trained, *self.derived} >= set(stage.sources):
            raise NotTrained
        learner = stage.model or self.task.model
        if stage.derive:
            evidence = stage.derive(evidence)
            self.derived.add(stage.name)
        elif stage.assemble:
            self.former_key(stage, None)
            self.trained[stage.name] = self._assemble(stage, learner, stage.assemble(evidence))
        else:
            examples = self.task.data.train if stage.examples is None else stage.examples
            plan = plan_of(stage, evidence)
            plan = replace(plan, start=self.trained[stage.start].folder if stage.start else plan.start)
            self.trained[stage.name] = self._train(stage, learner, examples, self._weighted(plan, examples))
        if stage.review and not self.is_dry:
            stage.review(evidence)
        return evidence

    def run(self, stage: Stage, evidence: Any = None) -> Trained:
        self.advance(stage, evidence)
        return self.trained[stage.name]

    def for_candidate(self, name: str) -> "Runner":
        """It goes on from the stages so far in a folder of its own, and may reuse any other candidate's."""
        runs = [self.output, *self.reuse]
        others = (folder for run in runs for folder in sorted(run.glob(f"{CANDIDATES}/*")))
        return replace(
            self,
            output=self.output / CANDIDATES / name,
            reuse=[*runs, *others],
            trained=dict(self.trained),
            former_key=lambda *_: None,
        )

    def train(
        self,
        name: str,
        learner: Learner | None = None,
        plan: Plan | None = None,
        examples: Examples | None = None,
        depends_on: Any = None,
    ) -> Trained:
        """For a plug-in that declares no stages, and trains them when it needs them."""
        return self.run(Stage(name, plan or Plan(), model=learner, examples=examples, depends_on=depends_on))

    def adopt(self, name: str, learner: Learner, model: nn.Module) -> Trained:
        """Likewise, for a model that was trained elsewhere."""
        assembly = Assembly(learner.identity(), partial(learner.save, model, model.state_dict()))
        return self.run(Stage(name, model=learner, assemble=lambda _: assembly))

    def _weighted(self, plan: Plan, examples: Examples) -> Plan:
        """With the data's own weights. Balance comes last, so that no method's weights count it twice."""
        weights, balance = plan.weights, self.settings.overridden(plan.train).balance
        if "weight" in examples.table.column_names:
            weights = examples.column("weight").to_numpy() * (1.0 if weights is None else weights)
        if balance != "none" and plan.sampling is None:
            ids = self.task.data.groups(examples).ids if balance == "groups" else self.task.gold_of(examples)
            weights = np.ones(len(ids)) if weights is None else weights
            totals = np.bincount(ids, weights if plan.rows is None else weights * plan.rows)
            weights = weights * (totals[totals > 0].mean() / np.where(totals > 0, totals, np.inf))[ids]
        return replace(plan, weights=weights)

    def _frozen(self, learner: Learner, settings: Train) -> Frozen | None:
        """Another model than the run's own trains whole, unless it is pretrained and has more layers."""
        if (top := settings.top_layers) is None or not isinstance(learner, TransformerLearner):
            return None
        own, depth = self.task.model, len(stack_of(skeleton(learner.config, learner.allow_code)))
        if (learner.source, learner.depth) != (own.source, own.depth):
            if learner.source is None or depth <= top:
                return None
        elif own.lora:
            raise InputError(
                "train.top_layers and lora do not go together. Remove one of them; "
                "lora.layers_to_transform limits an adapter to some layers."
            )
        elif depth < top:
            has = f"only {depth}" if depth else "no single stack of layers to cut in two"
            raise InputError(f"train.top_layers is {top}, and the model has {has}.")
        return Frozen(top, self.lower_states, settings.cache_gib * 2**30)

    def _train(self, stage: Stage, learner: Learner, examples: Examples, plan: Plan) -> Trained:
        settings = self.settings.overridden(plan.train)
        frozen = self._frozen(learner, settings)
        sources = [self.trained[name].key for name in stage.sources if name not in self.derived]
        key = fingerprint(
            learner.identity(),
            examples.fingerprint,
            # A key that a later release adds leaves the stages of earlier ones as they are.
            settings.model_dump(
                exclude=FREE_KEYS | (set() if frozen else {"top_layers"}), exclude_defaults=True
            ),
            [self.deepspeed.entries, self.deepspeed.precision],
            plan.identity(),
            plan.start and (key_of(plan.start) or self.task.learner(str(plan.start)).identity()),
            (plan.criterion or plan.state) and [stage.depends_on, sources],
        )
        keys = [key, *filter(None, [None if frozen else self.former_key(stage, plan)])]
        trained = self._place(stage.name, learner, key, settings.token_budget, frozen)
        if finished := world.on_first(lambda: self._take_finished(trained, keys)):
            return replace(trained, folder=finished)
        if self.is_dry:
            raise NotTrained
        work = world.on_first(lambda: self._work_folder(stage.name, keys))
        if world.anywhere(not work.is_dir() or not work.name.endswith(tuple(each[:12] for each in keys))):
            raise InputError(
                f"The ranks do not see the same {self.output}, model or data. With several machines, "
                "put them on a file system that all of them share."
            )
        torch.manual_seed(settings.seed)
        model = learner.build(settings.dropout, plan.start)
        batches = Batches(learner.feed(examples), self.task.gold_of(examples), plan)
        job = Job(stage.name, batches, settings, self.deepspeed, self.output, work, frozen)
        fit(model, job, keep=lambda weights: _save(trained, model, weights, work))
        return trained

    def _assemble(self, stage: Stage, learner: Learner, assembly: Assembly) -> Trained:
        frozen = self._frozen(learner, self.settings.overridden(dict(stage.train)))
        trained = self._place(stage.name, learner, fingerprint(assembly.identity), None, frozen)

        def write() -> None:
            with trained.drafting(assembly.logits) as draft:
                assembly.save(draft)

        if not assembly.logits and (found := world.on_first(lambda: self._take_finished(trained, []))):
            return replace(trained, folder=found)
        if self.is_dry:
            raise NotTrained
        # Saving would import it otherwise, and let its warnings through.
        import_deepspeed()
        world.on_first(write)
        return trained

    def _place(
        self, name: str, learner: Learner, key: str, token_budget: int | None, frozen: Frozen | None
    ) -> Trained:
        folder = stage_folder(self.output, name)
        return Trained(name, learner, folder, key, len(self.task.labels), token_budget, self.is_dry, frozen)

    def _take_finished(self, wanted: Trained, other_keys: Sequence[str]) -> Path | None:
        others = (folder for run in (self.output, *self.reuse) for folder in sorted(run.glob("[!.]*")))
        alike = (each for each in (wanted.folder, *others) if key_of(each) in (wanted.key, *other_keys))
        found = next(filter(is_whole, alike), None)
        if found is None or self.is_dry:
            return found
        if found == wanted.folder:
            say(f"{wanted.name}: already trained")
        else:
            with drafting(wanted.folder) as draft:
                shutil.copytree(found, draft, dirs_exist_ok=True)
            say(f"{wanted.name}: the same as {found}")
        return wanted.folder

    def _work_folder(self, name: str, keys: Sequence[str]) -> Path:
        places = [self.output / WORK / f"{name}-{key[:12]}" for key in keys]
        work = next((place for place in places if place.is_dir()), places[0])
        work.mkdir(parents=True, exist_ok=True)
        return work


def _save(trained: Trained, model: nn.Module, weights: dict[str, Tensor], work: Path) -> None:
    with trained.drafting({}) as draft:
        trained.learner.save(model, weights, draft)
        shutil.copy(work / LOG_FILE, draft / NOTES)
    remove(work)
