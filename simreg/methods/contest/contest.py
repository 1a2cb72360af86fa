"""The contest: which repair to keep, how much of it, and at which threshold.

A single method is a contest of one. Among several, each that trains has a short trial, and the most promising
are trained in full. A trial goes on from the baseline's weights, so it shows early what a method can do, and
is a model that can win in its own right.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.methods.contest.candidates import Candidate, Entry, Status, standings
from simreg.methods.contest.curves import error_curves, share_point
from simreg.methods.contest.sets import Sets
from simreg.methods.repairs import Blend, Logits, Repair
from simreg.models.last_layer import has_output_bias, move_threshold
from simreg.support.console import say
from simreg.support.storage.layout import LOG_FILE, NOTES, UNBLENDED
from simreg.training.plan import Plan
from simreg.training.schedule import Schedule
from simreg.training.stages.runner import Runner
from simreg.training.stages.stage import Assembly, Context, Stage, plan_of
from simreg.training.stages.trained import Trained
from simreg.verdict.answers import Evaluation
from simreg.verdict.choice import QUARTERS, Point, Search, search
from simreg.verdict.estimate import signed
from simreg.verdict.goal import HARMS

_TRIAL_FRACTION = 0.25
_MOST_FINALISTS = 2
_EIGHTHS = [eighths / 8 for eighths in range(1, 9)]
# In percent of a gap. Training could add nothing to a repair that closes so much.
_CLOSED = 97.0
# In standard errors, the lead with which a specialist ends the contest.
_DECISIVE = 3.0


class Contest:
    def __init__(self, runner: Runner, context: Context, sets: Sets, candidates: Sequence[Candidate]) -> None:
        self._runner, self._context, self._sets, self._goal = runner, context, sets, context.goal
        self._candidates, self._entries = candidates, list[Entry]()
        self._baseline = runner.trained["baseline"]
        self._before = partial(Repair(self._baseline).logits, 0.0)
        # A baseline that was trained elsewhere is where every stage starts.
        self._is_mending = not (self._baseline.folder / NOTES / LOG_FILE).exists()
        # The candidates' stages.
        self.trained: list[Trained] = []

    def among_candidates(self) -> tuple[Assembly, dict[str, Any]]:
        """Trains them. Returns the main model, and the record of the choice."""
        self._compete()
        winner = self._winner()
        best = winner.found.best
        for each in self._candidates:
            preview = each.method.preview(self._context)
            if preview and (remark := preview.remark(each.previewed, best)):
                replace(self._context, warnings=winner.candidate.warnings).warn(remark)
        say(
            f"auto: {winner.name} wins, with {best.share:.0%} of its repair"
            if best.share
            else "auto: baseline wins"
        )
        assembly, record = self._result(winner, [self._sets.development])
        return assembly, record | {"candidates": standings(self._candidates, self._entries, winner)}

    def among_shares(self) -> tuple[Assembly, dict[str, Any]]:
        """The same for one candidate that has been trained already, as the stage `unblended`."""
        (only,) = self._candidates
        self._enter(only, self._context, UNBLENDED if only.stages else None)
        winner, limit = self._winner(), self._goal.max_loss
        if limit is not None:
            say(f"main: {winner.found.best.share:.0%} of the repair does best within max_loss: {limit:g}")
        return self._result(winner, [*self._sets.data.given_evals])

    def _compete(self) -> None:
        waiting = [each for each in self._candidates if each.status is Status.WAITING]
        trainable = [each for each in waiting if self._trains(each)]
        for each in waiting:
            if each not in trainable:
                self._attempt(each, is_trial=False)
        for each in trainable:
            if self._is_decided():
                each.status = Status.NOT_NEEDED
            elif each.method.is_specialist:
                self._attempt(each, is_trial=False)
            elif len(trainable) > 1 or not each.stages:
                self._attempt(each, is_trial=True)
        ranked = sorted(trainable, key=lambda each: each.promise, reverse=True)
        for each in [each for each in ranked if each.status is Status.WAITING][:_MOST_FINALISTS]:
            leader = self._leader() if any(other.status is Status.TRAINED for other in trainable) else None
            if leader is None or each.promise[0] > leader.found.best.merit:
                self._attempt(each, is_trial=False)

    def _trains(self, candidate: Candidate) -> bool:
        return bool(candidate.stages or candidate.method.preview(self._context))

    def _is_decided(self) -> bool:
        """Whether a gap is closed without training, or a specialist is far ahead of all else so far."""
        for entry in self._entries:
            best, own = entry.found.best, entry.candidate
            if self._goal.metric == "closing" and own.status is Status.UNTRAINED and best.merit >= _CLOSED:
                return True
            rival = max([0, *(each.promise[0] for each in self._candidates if each is not own)])
            if own.method.is_specialist and best.merit > rival + _DECISIVE * best.merit_error:
                return True
        return False

    def _attempt(self, candidate: Candidate, is_trial: bool) -> None:
        """A candidate that cannot be trained on this data loses, and the others go on."""
        trains, preview = self._trains(candidate), candidate.method.preview(self._context)
        extent = "a trial" if is_trial else "in full"
        say(f"auto: {candidate.name}, {extent}" if trains else f"auto: {candidate.name}")
        try:
            if is_trial and preview:
                searches = [self._search(preview)]
                candidate.previewed = searches[0].best
            elif trains:
                stages = preview.stages(candidate.previewed.share) if preview else candidate.stages
                is_near = is_trial or self._is_mending or stages[-1].start == "baseline"
                searches = self._enter(candidate, self._train(candidate, stages, is_trial), "main", is_near)
            else:
                searches = self._enter(candidate, self._context, None)
        except InputError as error:
            candidate.status, candidate.error = Status.FAILED, str(error).rstrip(".")
            say(f"auto: {candidate.name} {candidate.result}.")
            return
        if not is_trial:
            candidate.status = (
                Status.TRAINED if trains else Status.UNTRAINED if searches else Status.INAPPLICABLE
            )
        if not searches:
            say("auto: it does not apply")
        else:
            found = max(searches, key=lambda each: each.promise)
            candidate.promise = max(candidate.promise, found.promise)
            say(f"auto: it gains {signed(found.best.merit)} for a cost of {signed(found.best.cost.points)}")

    def _train(self, candidate: Candidate, stages: Sequence[Stage], is_trial: bool) -> Context:
        folder = candidate.name.replace(":", "-")
        runner = self._runner.for_candidate(f"{folder}-trial" if is_trial else folder)
        context = replace(self._context, trained=runner.trained, warnings=candidate.warnings)
        last = max(place for place, stage in enumerate(stages) if not stage.assemble)
        for place, stage in enumerate(stages):
            # A guide that has yet to learn the task would make its method's trial a poor one.
            if is_trial and not stage.assemble and (place == last or self._is_mending):
                stage = replace(stage, plan=partial(_trial_plan, stage), review=None)
            self.trained.append(runner.run(stage, context))
            if is_trial and place < last:
                # A baseline that has learnt nothing but the shortcut is too poor a start for any trial.
                guide = self._search(Blend(self._baseline, self.trained[-1]), is_rough=True)
                candidate.promise = max(candidate.promise, guide.promise)
        return context

    def _enter(
        self, candidate: Candidate, context: Context, stage: str | None, is_near: bool = False
    ) -> list[Search]:
        unchanged = self._sets.for_choosing(self._before, self._before) if self._goal.needs_choice else None
        repairs = candidate.method.repairs(context, stage, unchanged)
        entries = [Entry(candidate, each, self._search(each, is_near), is_near, is_near) for each in repairs]
        self._entries += entries
        return [each.found for each in entries]

    def _winner(self) -> Entry:
        if winner := self._leader():
            return winner
        causes = " ".join(f"{each.name} {each.result}." for each in self._candidates)
        raise InputError(f"No candidate gave a repair. {causes}")

    def _leader(self) -> Entry | None:
        """The best so far, once it has had a real search. Training must clearly beat a repair without it."""
        while self._entries:
            leader = max(self._entries, key=lambda each: each.found.promise)
            share = leader.found.best.share
            if leader.is_rough and share:
                at = partial(self._choosing, leader.repair.nearly_exact)
                leader.found, leader.is_rough = search(at, self._goal, sorted({share, 1.0})), False
                continue
            untrained = [
                x for x in self._entries if x.candidate.status is Status.UNTRAINED and x.found.best.share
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
        at = partial(self._choosing, repair.interpolated if is_rough else repair.logits)
        shares, halvings = (
            (repair.shares, 0) if repair.shares else (_EIGHTHS, 1) if is_rough else (QUARTERS, 2)
        )
        return search(at, self._goal, shares, halvings, repair.is_threshold)

    def _choosing(self, logits: Logits, share: float) -> Evaluation:
        return self._sets.for_choosing(self._before, partial(logits, share))

    def _result(self, winner: Entry, drawn_sets: Sequence[str]) -> tuple[Assembly, dict[str, Any]]:
        """If no share is worth keeping, the main model is the whole repair."""
        goal, repair, best = self._goal, winner.repair, winner.found.best.share
        share = best or 1.0
        of_baseline, offsets = self._offsets(repair, repair.logits, share)
        record: dict[str, Any] = {
            "max_loss": goal.max_loss,
            "baseline_offsets": of_baseline.tolist(),
            "method": winner.name if best else "baseline",
            "by_threshold": repair.is_threshold,
            "warnings": list(dict.fromkeys(winner.candidate.warnings)),
        }
        if goal.moves_threshold:
            moved = offsets + repair.offsets(share)
            record["threshold"] = float(expit(moved[1 - goal.positive] - moved[goal.positive]))
        if goal.metric in HARMS:
            (judged,) = self._judging(repair, repair.logits, share, [self._sets.development])
            record["errors"] = error_curves(judged, goal)
        if goal.max_loss is not None:
            record["share"] = best
        if goal.max_loss is not None and goal.metric not in ("closing", *HARMS):
            record["points"] = []
            for each in sorted({0.0, *QUARTERS, best}):
                logits = repair.interpolated if winner.is_near and each != best else repair.logits
                evaluations = self._judging(repair, logits, each, drawn_sets)
                record["points"].append(share_point(each, evaluations, self._sets.development, goal))
        return self._assembly(repair, share, offsets), record

    def _judging(
        self, repair: Repair, logits: Logits, share: float, names: Sequence[str]
    ) -> list[Evaluation]:
        offsets, after = self._offsets(repair, logits, share), partial(logits, share)
        return [
            self._sets.evaluation(each, "judging", self._before, after).shifted(*offsets) for each in names
        ]

    def _offsets(self, repair: Repair, logits: Logits, share: float) -> tuple[np.ndarray, np.ndarray]:
        """For the baseline's logits and the model's."""
        unmoved = np.zeros(self._baseline.classes)
        offsets = (
            (unmoved, unmoved)
            if repair.is_threshold
            else self._sets.offsets(self._before, partial(logits, share))
        )
        return (
            offsets if np.any(offsets) and has_output_bias(self._context.task.model) else (unmoved, unmoved)
        )

    def _assembly(self, repair: Repair, share: float, offsets: np.ndarray) -> Assembly:
        """With its logits for all that a verdict asks, since the run's own spec may not read it."""
        known: dict[str, np.ndarray] = {}

        def save(folder: Path) -> None:
            repair.save(share, folder)
            if offsets.any():
                move_threshold(self._context.task.model, folder, offsets)

        def logits(examples: Examples, places: np.ndarray | None = None) -> np.ndarray:
            found = repair.logits(share, examples, np.arange(len(examples))) + offsets
            return known.setdefault(examples.fingerprint, found.astype(np.float32))

        edited = self._sets.edited("judging", self._before, logits)
        for each in (*self._sets.data.evals.values(), *(each.examples for each in edited)):
            logits(each)
        return Assembly([repair.identity(), share, *offsets[offsets != 0].tolist()], save, known)


def _trial_plan(stage: Stage, context: Context) -> Plan:
    plan = plan_of(stage, context)
    rows = len(context.task.data.train if stage.examples is None else stage.examples)
    steps = Schedule.of(plan, rows, context.settings.overridden(plan.train)).steps
    is_own_model = stage.model is None or stage.model is context.task.model
    start = plan.start or (context.trained["baseline"].folder if is_own_model else None)
    return replace(plan, start=start, train=plan.train | {"max_steps": math.ceil(_TRIAL_FRACTION * steps)})
