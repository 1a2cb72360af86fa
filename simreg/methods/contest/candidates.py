"""A contest's candidates, the repairs that they enter, and the table of how they fared."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from simreg.errors import InputError
from simreg.methods.base import Inapplicable, Method
from simreg.methods.repairs import Repair
from simreg.support.settings import Train
from simreg.training.stages.stage import Stage
from simreg.training.stages.task import Task
from simreg.verdict.choice import Point, Search


class Status(StrEnum):
    """Each with what the table says of a candidate that ends so."""

    WAITING = "dropped after its trial"
    TRAINED = "trained in full"
    UNTRAINED = "needs no training"
    NOT_NEEDED = "not needed"
    INAPPLICABLE = "does not apply"
    FAILED = "failed"


@dataclass
class Candidate:
    name: str
    method: Method
    stages: list[Stage]
    status: Status = Status.WAITING
    # What its trial, or a model that it trained on the way such as a guide, says that it can gain.
    promise: tuple[float, float] = (-math.inf, -math.inf)
    # The best share of its method's preview.
    previewed: Point = field(default_factory=lambda: Point(0.0))
    error: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def result(self) -> str:
        return f"{self.status}: {self.error}" if self.error else self.status.value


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
        name = f"{each.name}-{seen[each.name]}" if seen[each.name] > 1 else each.name
        try:
            for part in each.parts if task.is_multi_label else ():
                if not part.is_multi_label:
                    raise Inapplicable(
                        f"The method {part.name} does not take several labels. Use auto, simreg or poe."
                    )
            candidates.append(Candidate(name, each, each.keyed(each.declare(task, train), bias_stages)))
        except InputError as error:
            if method.is_contest and isinstance(error, Inapplicable):
                candidates.append(Candidate(name, each, [], Status.INAPPLICABLE))
                continue
            raise InputError(f"The candidate {name}: {error}" if method.is_contest else str(error)) from None
    return candidates


def standings(
    candidates: Sequence[Candidate], entries: Sequence[Entry], winner: Entry
) -> list[dict[str, Any]]:
    has_won = bool(winner.found.best.share)
    rows = [_row("baseline", Point(0.0), "unchanged" if has_won else "won")]
    for candidate in candidates:
        own = (each for each in entries if each.candidate is candidate)
        entry = max(own, key=lambda each: (each is winner, each.found.promise), default=None)
        if entry is None:
            rows.append(_row(candidate.name, candidate.previewed, candidate.result))
        else:
            result = "won" if entry is winner and has_won else candidate.result
            rows.append(_row(entry.name, entry.found.best, result, _reason(entry, winner)))
    return rows


def _reason(entry: Entry, winner: Entry) -> str:
    (merit, at_any_cost), best = entry.found.promise, winner.found.best.merit
    if not entry.found.best.share:
        return "it gains only at too high a cost" if at_any_cost > 0 else "it gains nothing"
    if entry is winner:
        return "nothing gains clearly more within the limit"
    return "it gains less" if merit < best else "a simpler repair gains about as much"


def _row(name: str, point: Point, result: str, reason: str | None = None) -> dict[str, Any]:
    figures = {"share": point.share, "gain": round(point.merit, 3), "cost": round(point.cost.points, 3)}
    return {"name": name, **figures, "result": result, "reason": reason}
