"""How `auto` finds its winner: a short trial for every candidate, and full training for the most promising.

A trial goes on from the baseline's weights, so it shows early what a method can do, and is a model that can
win in its own right. A subtraction's trial is free: the two models' logits are known already.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from simreg.console import say
from simreg.errors import InputError
from simreg.methods.base import Method
from simreg.methods.choosing import Chooser
from simreg.methods.evidence import Evidence
from simreg.methods.folding import Teacher, folding_stage
from simreg.methods.repairs import Blend, RoughBlend
from simreg.methods.subtract import Subtract
from simreg.stages.stage import Assembly, Stage, plan_of
from simreg.stages.trained import Trained
from simreg.storage.layout import LOG_FILE, NOTES
from simreg.training.plan import Plan
from simreg.training.schedule import Schedule
from simreg.verdict.choice import Point, Search
from simreg.verdict.intervals import signed

_TRIAL_SHARE = 0.25
_MOST_FINALISTS = 2
_STRENGTHS = [eighths / 8 for eighths in range(1, 25)]
_EIGHTHS = _STRENGTHS[:8]
# A student falls short of its teacher, and a blend can take back what is too much.
_OVERSHOOT = 4 / 3
# Points by which the two models of a subtraction must lead the winner to be worth a word.
_MUCH_MORE = 2.0
_DROPPED = "dropped after its trial"


@dataclass
class Model:
    """One that a candidate has trained, and the search over its shares."""

    blend: Blend
    found: Search
    # A rough search has blended the logits, and not yet the weights.
    is_rough: bool
    # Whether it was trained from the baseline's weights.
    is_near: bool


@dataclass
class Candidate:
    name: str
    method: Method
    stages: list[Stage]
    trial: Search | None = None
    # What its trial, or a model that it trained on the way such as a guide, says that it can gain.
    promise: tuple[float, float] = (-math.inf, -math.inf)
    # From its trial, and from full training.
    models: list[Model] = field(default_factory=list)
    result: str = _DROPPED
    warnings: list[str] = field(default_factory=list)

    @property
    def is_subtraction(self) -> bool:
        return isinstance(self.method, Subtract)

    @property
    def best(self) -> Point:
        if not self.models:
            return self.trial.best if self.trial else Point(0.0)
        return max((each.found.best for each in self.models), key=lambda each: each.merit)


class Contest:
    def __init__(self, evidence: Evidence, entries: Sequence[tuple[Method, list[Stage]]]) -> None:
        self._evidence, self._chooser, self._baseline = evidence, Chooser(evidence), evidence.baseline()
        self._bias_stages = [name for name in evidence.trained if name != "baseline"]
        # A baseline that was trained elsewhere is where every stage starts.
        self._is_mending = not (self._baseline.folder / NOTES / LOG_FILE).exists()
        seen: Counter[str] = Counter()
        self._candidates = []
        for method, stages in entries:
            seen[method.name] += 1
            name = method.name + f"-{seen[method.name]}" * (seen[method.name] > 1)
            self._candidates.append(Candidate(name, method, stages))

    def run(self) -> Assembly:
        is_alone = len(self._candidates) == 1
        for each in self._candidates:
            if each.is_subtraction or not is_alone:
                self._attempt(each, is_trial=True)
        ranked = sorted(self._candidates, key=lambda each: each.promise, reverse=True)
        leader = None
        for each in [each for each in ranked if each.result == _DROPPED][:_MOST_FINALISTS]:
            if leader is None or each.promise[0] > leader[1].found.best.merit:
                self._attempt(each, is_trial=False)
                leader = self._leader()
        if leader is None:
            causes = (f"{each.name} {each.result}" for each in ranked)
            raise InputError(f"No candidate could be trained. {' '.join(causes)}")
        return self._finish(*leader)

    def _leader(self) -> tuple[Candidate, Model] | None:
        """The best model so far. While that has had only a rough search, it gets a real one."""
        while models := [(each, model) for each in self._candidates for model in each.models]:
            candidate, model = max(models, key=lambda entry: _promise(entry[1].found))
            if not (model.is_rough and (share := model.found.best.share)):
                return candidate, model
            model.found, model.is_rough = (
                self._chooser.search(model.blend.near(), sorted({share, 1.0})),
                False,
            )
        return None

    def _attempt(self, candidate: Candidate, is_trial: bool) -> None:
        """A candidate that cannot be trained on this data loses, and the others go on."""
        say(f"auto: {candidate.name}, {'a trial' if is_trial else 'in full'}")
        try:
            if is_trial and candidate.is_subtraction:
                found = self._subtraction()
            else:
                trained = self._train(candidate, is_trial)
                is_near = is_trial or candidate.is_subtraction or self._is_mending
                blend = Blend(self._baseline, trained)
                found = self._roughly(trained) if is_near else self._chooser.search(blend)
                candidate.models.append(Model(blend, found, is_rough=is_near, is_near=is_near))
        except InputError as error:
            candidate.result = f"failed: {error}"
            say(f"auto: {candidate.name} {candidate.result}")
            return
        if is_trial:
            candidate.trial, candidate.promise = found, max(candidate.promise, _promise(found))
        else:
            candidate.result = "trained in full"
        say(f"auto: it gains {signed(found.best.merit)} for a cost of {signed(found.best.cost.points)}")

    def _subtraction(self) -> Search:
        if not (self._evidence.bias_model or self._chooser.development in self._evidence.bias_logits):
            raise InputError("the bias model gives nothing to subtract on the development set.")
        return self._chooser.search(Teacher(self._evidence), _STRENGTHS, halvings=0)

    def _roughly(self, trained: Trained) -> Search:
        return self._chooser.search(RoughBlend(self._baseline, trained), _EIGHTHS, halvings=1)

    def _train(self, candidate: Candidate, is_trial: bool) -> Trained:
        own, title = self._evidence.stages, candidate.name.replace(":", "-") + "-trial" * is_trial
        runner = own.for_candidate(title)
        evidence = replace(self._evidence, stages=runner, warnings=candidate.warnings)
        if candidate.is_subtraction:
            stages = [folding_stage(evidence, _OVERSHOOT * (candidate.best.share or _STRENGTHS[1]))]
        else:
            stages = candidate.method.keyed(candidate.stages, self._bias_stages)
        last = max(place for place, stage in enumerate(stages) if not stage.assemble)
        for place, stage in enumerate(stages):
            # A guide that has yet to learn the task would make its method's trial a poor one.
            if is_trial and not stage.assemble and (place == last or self._is_mending):
                stage = replace(stage, plan=partial(_trial_plan, stage), review=None)
            own.trained[f"{title}/{stage.name}"] = trained = runner.run(stage, evidence)
            if is_trial and place < last:
                # A baseline that has learnt nothing but the shortcut is too poor a start for any trial.
                candidate.promise = max(candidate.promise, _promise(self._roughly(trained)))
        return runner.trained["main"]

    def _finish(self, winner: Candidate, model: Model) -> Assembly:
        blend, found, share = model.blend, model.found, model.found.best.share
        kept = winner.name if share else "baseline"
        rows = [_row("baseline", Point(0.0), "unchanged" if share else "won")]
        for each in self._candidates:
            result = "won" if each.name == kept else each.result
            rows.append(_row(each.name, found.best if each is winner else each.best, result))
            if each.is_subtraction and each.trial:
                self._mention_two_models(each.trial.best, found.best)
        self._evidence.warnings.extend(dict.fromkeys(winner.warnings))
        say(f"auto: {kept} wins" + f", with {share:.0%} of its repair" * bool(share))
        shares = [0.0, 1.0] if model.is_rough else [each.share for each in found.tried]
        points = self._chooser.curve(blend.near() if model.is_near else blend, shares, on_every_set=False)
        record = {"share": share, "points": points, "method": kept, "candidates": rows}
        return self._chooser.assembly(blend, share, record)

    def _mention_two_models(self, teacher: Point, winner: Point) -> None:
        if self._evidence.bias_model and teacher.merit > winner.merit + _MUCH_MORE:
            self._evidence.warn(
                f"as two models, a subtraction would gain {teacher.merit:.1f} points on the rows that chose, "
                f"where this one gains {winner.merit:.1f}. If you can serve both, train with "
                f"method='{{name: subtract, strength: {teacher.share:g}}}'."
            )


def _promise(found: Search) -> tuple[float, float]:
    """Where no share is both cheap and good, what the best would gain at any cost."""
    return found.best.merit, max(each.merit for each in found.tried if each.share)


def _row(name: str, point: Point, result: str) -> dict[str, Any]:
    gain, cost = round(point.merit, 3), round(point.cost.points, 3)
    return {"name": name, "share": point.share, "gain": gain, "cost": cost, "result": result}


def _trial_plan(stage: Stage, evidence: Evidence) -> Plan:
    plan = plan_of(stage, evidence)
    rows = len(evidence.task.data.train if stage.examples is None else stage.examples)
    steps = Schedule.of(plan, rows, evidence.settings.overridden(plan.train)).steps
    is_own_model = stage.model is None or stage.model is evidence.task.model
    start = plan.start or (evidence.baseline().folder if is_own_model else None)
    return replace(plan, start=start, train=plan.train | {"max_steps": math.ceil(_TRIAL_SHARE * steps)})
