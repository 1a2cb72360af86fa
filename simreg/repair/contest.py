"""The contest: which repair to keep, how much of it, and at which threshold.

A single method is a contest of one. Among several, each that trains has a short trial, and the most promising
are trained in full. A trial goes on from the baseline's weights, so it shows early what a method can do, and
is a model that can win in its own right.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simreg.console import say
from simreg.data.edits import Swap
from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.methods.base import Inapplicable, Method
from simreg.methods.subtract import Subtract, Teacher
from simreg.models.last_layer import has_output_bias, move_threshold
from simreg.repair.sets import Sets, Use
from simreg.settings import Train
from simreg.stages.repairs import Blend, Logits, Repair
from simreg.stages.runner import Runner
from simreg.stages.stage import Assembly, Context, Stage, plan_of
from simreg.stages.task import Task
from simreg.stages.trained import Trained
from simreg.storage.layout import LOG_FILE, NOTES, UNBLENDED
from simreg.training.plan import Plan
from simreg.training.schedule import Schedule
from simreg.verdict.answers import Evaluation
from simreg.verdict.choice import QUARTERS, Point, Search, search
from simreg.verdict.estimate import signed
from simreg.verdict.goal import HARMS
from simreg.verdict.thresholds import against_drift

_TRIAL_FRACTION = 0.25
_MOST_FINALISTS = 2
_EIGHTHS = [eighths / 8 for eighths in range(1, 9)]
# A student falls short of its teacher, and a blend can take back what is too much.
_OVERSHOOT, _LEAST_STRENGTH = 4 / 3, 0.25
# Points by which the two models of a subtraction must lead the winner to be worth a word.
_MUCH_MORE = 2.0
# In percent of a gap. Training could add nothing to a repair that closes so much.
_CLOSED = 97.0
# In standard errors, the lead with which a specialist ends the contest.
_DECISIVE = 3.0
_DROPPED, _TRAINED, _UNTRAINED = "dropped after its trial", "trained in full", "needs no training"
_NOT_NEEDED, _INAPPLICABLE = "not needed", "does not apply"


@dataclass
class Candidate:
    name: str
    method: Method
    stages: list[Stage]
    # What its trial, or a model that it trained on the way such as a guide, says that it can gain.
    promise: tuple[float, float] = (-math.inf, -math.inf)
    # For a subtraction that is folded into the weights: the best strength of its two models.
    teacher: Point | None = None
    result: str = _DROPPED
    warnings: list[str] = field(default_factory=list)


@dataclass
class Entry:
    """A repair that a candidate has made, and the search over its shares."""

    candidate: Candidate
    repair: Repair
    found: Search
    # Whether it was trained from the baseline's weights, so that blended logits can stand in for a blend's.
    is_near: bool = False
    # Whether only those have been searched.
    is_rough: bool = False

    @property
    def name(self) -> str:
        return self.candidate.name + self.repair.suffix


def candidates_of(method: Method, task: Task, train: Train, bias_stages: Sequence[str]) -> list[Candidate]:
    seen, candidates = Counter[str](), []
    for each in method.contestants:
        each = each if task.data.train.label_names else each.without_labels()
        seen[each.name] += 1
        name = each.name + f"-{seen[each.name]}" * (seen[each.name] > 1)
        try:
            candidates.append(Candidate(name, each, each.keyed(each.declare(task, train), bias_stages)))
        except InputError as error:
            if method.is_contest and isinstance(error, Inapplicable):
                candidates.append(Candidate(name, each, [], result=_INAPPLICABLE))
                continue
            raise InputError(f"The candidate {name}: {error}" if method.is_contest else str(error)) from None
    return candidates


class Contest:
    """Unless it `is_open`, its one candidate has been trained already, as the stage `unblended`."""

    def __init__(
        self, runner: Runner, context: Context, sets: Sets, candidates: Sequence[Candidate], is_open: bool
    ) -> None:
        self._runner, self._context, self._sets, self._goal = runner, context, sets, context.goal
        self._candidates, self._is_open, self._entries = candidates, is_open, list[Entry]()
        self._baseline = runner.trained["baseline"]
        self._unchanged = Repair(self._baseline)
        # A baseline that was trained elsewhere is where every stage starts.
        self._is_mending = not (self._baseline.folder / NOTES / LOG_FILE).exists()
        # The candidates' stages.
        self.trained: list[Trained] = []

    def run(self) -> tuple[Assembly, dict[str, Any]]:
        """The main model and the record of the choice. If no share is worth keeping, a whole repair."""
        if self._is_open:
            self._compete()
        else:
            (only,) = self._candidates
            self._enter(only, self._context, UNBLENDED if only.stages else None)
        winner = self._leader()
        if winner is None:
            causes = " ".join(f"{each.name} {each.result}." for each in self._candidates)
            raise InputError(f"No candidate gave a repair. {causes}")
        repair, share = winner.repair, winner.found.best.share
        offsets = self._offsets(repair, share or 1.0)
        record: dict[str, Any] = {
            "max_loss": self._goal.max_loss,
            "baseline_offsets": offsets[0].tolist(),
            "method": winner.name if share else "baseline",
            "by_threshold": repair.is_threshold,
        }
        if self._goal.max_loss is not None:
            record |= {"share": share} | self._curve(winner)
        if self._is_open:
            self._mention_two_models(winner)
            record["candidates"] = self._table(winner)
            say(f"auto: {record['method']} wins" + f", with {share:.0%} of its repair" * bool(share))
        elif self._goal.max_loss is not None:
            say(f"main: {share:.0%} of the repair does best within max_loss: {self._goal.max_loss:g}")
        record["warnings"] = list(dict.fromkeys(winner.candidate.warnings))
        return self._assembly(repair, share or 1.0, offsets[1]), record

    def _compete(self) -> None:
        trainable = [each for each in self._candidates if each.stages or isinstance(each.method, Subtract)]
        for each in self._candidates:
            if each not in trainable and each.result != _INAPPLICABLE:
                self._attempt(each, is_trial=False)
        if self._goal.metric == "closing" and any(each.found.best.merit >= _CLOSED for each in self._entries):
            for each in trainable:
                each.result = _NOT_NEEDED
            return
        for each in trainable:
            if self._is_decided():
                each.result = _NOT_NEEDED
            elif each.method.is_specialist:
                self._attempt(each, is_trial=False)
            elif len(trainable) > 1 or not each.stages:
                self._attempt(each, is_trial=True)
        ranked = sorted(trainable, key=lambda each: each.promise, reverse=True)
        for each in [each for each in ranked if each.result == _DROPPED][:_MOST_FINALISTS]:
            leader = self._leader() if any(other.result == _TRAINED for other in trainable) else None
            if leader is None or each.promise[0] > leader.found.best.merit:
                self._attempt(each, is_trial=False)

    def _is_decided(self) -> bool:
        """Whether a specialist is far ahead of the baseline and of every other candidate so far."""
        for entry in self._entries:
            rivals = (each.promise[0] for each in self._candidates if each is not entry.candidate)
            best = entry.found.best
            if (
                entry.candidate.method.is_specialist
                and best.merit > max(0, *rivals) + _DECISIVE * best.merit_error
            ):
                return True
        return False

    def _attempt(self, candidate: Candidate, is_trial: bool) -> None:
        """A candidate that cannot be trained on this data loses, and the others go on."""
        is_folded = isinstance(candidate.method, Subtract)
        trains = bool(candidate.stages) or is_folded
        say(f"auto: {candidate.name}" + f", {'a trial' if is_trial else 'in full'}" * trains)
        try:
            if is_trial and is_folded:
                found = self._search(Teacher(self._context))
                searches, candidate.teacher = [found], found.best
            elif trains:
                context = self._train(candidate, is_trial)
                searches = self._enter(candidate, context, "main", is_trial or is_folded or self._is_mending)
            else:
                searches = self._enter(candidate, self._context, None)
        except InputError as error:
            candidate.result = f"failed: {str(error).rstrip('.')}"
            say(f"auto: {candidate.name} {candidate.result}.")
            return
        if not is_trial:
            candidate.result = _TRAINED if trains else _UNTRAINED if searches else _INAPPLICABLE
        if not searches:
            say("auto: it does not apply")
        else:
            found = max(searches, key=_promise)
            candidate.promise = max(candidate.promise, _promise(found))
            say(f"auto: it gains {signed(found.best.merit)} for a cost of {signed(found.best.cost.points)}")

    def _train(self, candidate: Candidate, is_trial: bool) -> Context:
        runner = self._runner.for_candidate(candidate.name.replace(":", "-") + "-trial" * is_trial)
        context, stages = (
            replace(self._context, trained=runner.trained, warnings=candidate.warnings),
            candidate.stages,
        )
        if candidate.teacher:
            stages = [Teacher(context).stage(_OVERSHOOT * (candidate.teacher.share or _LEAST_STRENGTH))]
        last = max(place for place, stage in enumerate(stages) if not stage.assemble)
        for place, stage in enumerate(stages):
            # A guide that has yet to learn the task would make its method's trial a poor one.
            if is_trial and not stage.assemble and (place == last or self._is_mending):
                stage = replace(stage, plan=partial(_trial_plan, stage), review=None)
            self.trained.append(runner.run(stage, context))
            if is_trial and place < last:
                # A baseline that has learnt nothing but the shortcut is too poor a start for any trial.
                guide = self._search(Blend(self._baseline, self.trained[-1]), is_rough=True)
                candidate.promise = max(candidate.promise, _promise(guide))
        return context

    def _enter(
        self, candidate: Candidate, context: Context, stage: str | None, is_near: bool = False
    ) -> list[Search]:
        if candidate.teacher:
            repairs: list[Repair] = [Blend(self._baseline, context.trained["main"])]
        else:
            unchanged = (
                self._evaluation(self._unchanged.logits, 0.0, "choosing") if self._goal.needs_choice else None
            )
            repairs = candidate.method.repairs(context, stage, unchanged)
        entries = [Entry(candidate, each, self._search(each, is_near), is_near, is_near) for each in repairs]
        self._entries += entries
        return [each.found for each in entries]

    def _leader(self) -> Entry | None:
        """The best so far, once it has had a real search. Training must clearly beat a repair without it."""
        while self._entries:
            leader = max(self._entries, key=lambda each: _promise(each.found))
            share = leader.found.best.share
            if leader.is_rough and share:
                logits, shares = leader.repair.nearly_exact, sorted({share, 1.0})
                at = partial(self._evaluation, logits, use="choosing")
                leader.found, leader.is_rough = search(at, self._goal, shares), False
                continue
            untrained = [
                each
                for each in self._entries
                if each.candidate.result == _UNTRAINED and each.found.best.share
            ]
            rival = max(untrained, key=lambda each: each.found.best.merit, default=leader)
            # Against a named harm every candidate is the threshold and a little more, so one leads by luck.
            margin = leader.found.best.merit_error * (2 if self._goal.metric in HARMS else 1)
            is_clear = leader.found.best.merit > rival.found.best.merit + margin
            return leader if is_clear else rival
        return None

    def _search(self, repair: Repair, is_rough: bool = False) -> Search:
        if self._goal.max_loss is None:
            return Search(Point(1.0), [Point(1.0)])
        logits = repair.interpolated if is_rough else repair.logits
        shares, halvings = (
            (repair.shares, 0) if repair.shares else (_EIGHTHS, 1) if is_rough else (QUARTERS, 2)
        )
        return search(
            partial(self._evaluation, logits, use="choosing"),
            self._goal,
            shares,
            halvings,
            repair.is_threshold,
        )

    def _evaluation(self, logits: Logits, share: float, use: Use, name: str | None = None) -> Evaluation:
        before, after = partial(self._unchanged.logits, 0.0), partial(logits, share)
        return self._sets.evaluation(name or self._sets.development, use, before, after)

    def _offsets(
        self, repair: Repair, share: float, logits: Logits | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For the baseline's logits and the model's."""
        unmoved = np.zeros(self._baseline.classes)
        if self._goal.moves_threshold and not repair.is_threshold:
            return self._goal.offsets(self._evaluation(logits or repair.logits, share, "choosing"))
        task, places = self._context.task, np.flatnonzero(self._sets.chooses)
        only_swaps = self._goal.metric == "closing" and all(isinstance(x, Swap) for x in task.data.edits)
        if not (only_swaps and len(places) and has_output_bias(task.model)):
            return unmoved, unmoved
        # Texts hold the words that push most more often than the others, so levelling them moves the model.
        before = self._unchanged.logits(0.0, task.data.development, places)
        after = repair.logits(share, task.data.development, places)
        return unmoved, against_drift(before, after, task.has_sigmoids)

    def _curve(self, winner: Entry) -> dict[str, Any]:
        """On the rows that judge. A point has the run's metric, and under "whole" the one that is limited."""
        goal, repair, kept, points = self._goal, winner.repair, winner.found.best.share, []
        if goal.metric in ("closing", *HARMS):
            return {}
        names = [self._sets.development] if self._is_open else self._sets.data.given_evals
        for share in sorted({0.0, *QUARTERS, kept}):
            logits = repair.interpolated if winner.is_near and share != kept else repair.logits
            parts, offsets = {}, self._offsets(repair, share, logits)
            for name in names:
                evaluation = self._evaluation(logits, share, "judging", name).shifted(*offsets)
                parts[name] = evaluation.whole
                sides = evaluation.ordinary_and_hard
                if sides:
                    parts[evaluation.hard_rows] = sides[1]
            whole = parts[self._sets.development]
            scores = {name: rows.score(rows.after, goal.metric) for name, rows in parts.items()}
            points.append(
                {"share": share, "accuracy": scores, "whole": whole.score(whole.after, goal.cost_metric)}
            )
        return {"points": points}

    def _assembly(self, repair: Repair, share: float, offsets: np.ndarray) -> Assembly:
        def save(folder: Path) -> None:
            repair.save(share, folder)
            if offsets.any():
                move_threshold(self._context.task.model, folder, offsets)

        def logits(examples: Examples) -> np.ndarray:
            return (repair.logits(share, examples, np.arange(len(examples))) + offsets).astype(np.float32)

        known = {each.fingerprint: logits(each) for each in self._sets.scored}
        return Assembly([repair.identity(), share, *offsets[offsets != 0].tolist()], save, known)

    def _table(self, winner: Entry) -> list[dict[str, Any]]:
        best = winner.found.best
        rows = [_row("baseline", Point(0.0), "unchanged" if best.share else "won")]
        for candidate in self._candidates:
            own = [each for each in self._entries if each.candidate is candidate]
            entry = (
                winner
                if winner.candidate is candidate
                else max(own, key=lambda x: _promise(x.found), default=None)
            )
            point = entry.found.best if entry else candidate.teacher or Point(0.0)
            result = "won" if entry is winner and best.share else candidate.result
            rows.append(
                _row(
                    entry.name if entry else candidate.name,
                    point,
                    result,
                    _reason(entry, winner) if entry else None,
                )
            )
        return rows

    def _mention_two_models(self, winner: Entry) -> None:
        merit = winner.found.best.merit
        for teacher in filter(None, (each.teacher for each in self._candidates)):
            if self._context.bias_model and teacher.merit > merit + _MUCH_MORE:
                replace(self._context, warnings=winner.candidate.warnings).warn(
                    f"as two models, a subtraction would gain {teacher.merit:.1f} points on the "
                    f"rows that chose, where this one gains {merit:.1f}. If you can serve both, train with "
                    f"method='{{name: subtract, strength: {teacher.share:g}}}'."
                )


def _promise(found: Search) -> tuple[float, float]:
    """Where no share is both cheap and good, what the best would gain at any cost."""
    return found.best.merit, max(each.merit for each in found.tried if each.share)


def _reason(entry: Entry, winner: Entry) -> str:
    (merit, at_any_cost), best = _promise(entry.found), winner.found.best.merit
    if not entry.found.best.share:
        return "it gains only at too high a cost" if at_any_cost > 0 else "it gains nothing"
    if entry is winner:
        return "nothing gains clearly more within the limit"
    return "it gains less" if merit < best else "a simpler repair gains about as much"


def _row(name: str, point: Point, result: str, reason: str | None = None) -> dict[str, Any]:
    gain, cost = round(point.merit, 3), round(point.cost.points, 3)
    return {
        "name": name,
        "share": point.share,
        "gain": gain,
        "cost": cost,
        "result": result,
        "reason": reason,
    }


def _trial_plan(stage: Stage, context: Context) -> Plan:
    plan = plan_of(stage, context)
    rows = len(context.task.data.train if stage.examples is None else stage.examples)
    steps = Schedule.of(plan, rows, context.settings.overridden(plan.train)).steps
    is_own_model = stage.model is None or stage.model is context.task.model
    start = plan.start or (context.trained["baseline"].folder if is_own_model else None)
    return replace(plan, start=start, train=plan.train | {"max_steps": math.ceil(_TRIAL_FRACTION * steps)})
