"""The stage that takes as much of a repair as does best within `max_loss`, and sets its threshold."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from simreg.console import say
from simreg.data.examples import Examples
from simreg.methods.evidence import Evidence
from simreg.methods.repairs import Repair, Scalable
from simreg.ranks import world
from simreg.settings import development_set
from simreg.stages.evaluation import evaluation_of, rows_that_choose
from simreg.stages.stage import Assembly
from simreg.storage.files import write_json
from simreg.storage.layout import CURVE_FILE
from simreg.verdict.answers import Evaluation
from simreg.verdict.choice import QUARTERS, Search, search
from simreg.verdict.finding import CONFLICTING, measure


def within_goal(repair_of: Callable[[Evidence], Repair], evidence: Evidence) -> Assembly:
    repair, chooser, limit = repair_of(evidence), Chooser(evidence), evidence.goal.max_loss
    if limit is None:
        return chooser.assembly(repair, 1.0, {})
    share = chooser.search(repair).best.share
    say(f"main: {share:.0%} of the repair does best within max_loss: {limit:g}")
    points = chooser.curve(repair, sorted({0.0, *QUARTERS, share}), on_every_set=True)
    return chooser.assembly(repair, share, {"share": share, "points": points})


class Chooser:
    """Every choice is made on the same part of the development set, which the verdict then leaves out."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._task = evidence, evidence.task
        self.development = development_set(self._task.data.evals)
        self.rows = rows_that_choose(self._task.data, self._task.labels)

    def search(self, repair: Scalable, shares: Sequence[float] = QUARTERS, halvings: int = 2) -> Search:
        return search(partial(self._choosing, repair), self._evidence.goal, shares, halvings)

    def curve(self, repair: Repair, shares: Sequence[float], on_every_set: bool) -> list[dict[str, Any]]:
        """Under "accuracy" a point has the run's metric, and under "whole" the one that `max_loss` limits."""
        goal, points = self._evidence.goal, []
        for share in shares:
            offsets, sets = self._offsets(repair, share), {self.development: self._choosing(repair, share)}
            if on_every_set:
                sets = {name: self._evaluation(repair, share, name) for name in self._task.data.evals}
            parts = {}
            for name, each in sets.items():
                parts[name] = (each := each.shifted(*offsets)).whole
                if sides := each.ordinary_and_hard:
                    parts[f"{name}/anti-biased" if each.planted else CONFLICTING.format(name)] = sides[1]
            whole = parts[self.development]
            scores = {name: rows.score(rows.after, goal.metric) for name, rows in parts.items()}
            points.append(
                {"share": share, "accuracy": scores, "whole": whole.score(whole.after, goal.cost_metric)}
            )
        return points

    def assembly(self, repair: Repair, share: float, record: dict[str, Any]) -> Assembly:
        """The model at this share. The run's curve file gets `record`, and what the verdict needs to know."""
        goal, data = self._evidence.goal, self._task.data
        before, after = self._offsets(repair, share)
        record = {"max_loss": goal.max_loss, "baseline_offsets": before.tolist(), **record}
        if share == 0:
            whole = self._evaluation(repair, 1.0, self.development, ~self.rows)
            record["rejected"] = asdict(measure(whole.shifted(*self._offsets(repair, 1.0)), goal))
        world.on_first(lambda: write_json(self._evidence.stages.output / CURVE_FILE, record))

        def save(folder: Path) -> None:
            from simreg.models.threshold import move_threshold

            repair.save(share, folder)
            if after.any():
                move_threshold(self._task.model, folder, after)

        logits = {
            each.fingerprint: (repair.logits(share, each, np.arange(len(each))) + after).astype(np.float32)
            for each in data.evals.values()
        }
        return Assembly([repair.identity(), share, *after[after != 0].tolist()], save, logits)

    def _offsets(self, repair: Scalable, share: float) -> tuple[np.ndarray, np.ndarray]:
        return self._evidence.goal.offsets(self._choosing(repair, share).whole)

    def _choosing(self, repair: Scalable, share: float) -> Evaluation:
        found = self._evaluation(repair, share, self.development, self.rows)
        if (logits := self._evidence.bias_logits.get(self.development)) is None:
            return found
        return replace(found, confidence=softmax(logits[self.rows], axis=1).max(axis=1))

    def _evaluation(
        self, repair: Scalable, share: float, name: str, rows: np.ndarray | None = None
    ) -> Evaluation:
        def logits(examples: Examples, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self._evidence.baseline().logits(examples)[places], repair.logits(share, examples, places)

        conflicting = self._evidence.conflicting.get(name)
        return evaluation_of(self._task.data, self._task.labels, name, logits, conflicting, rows)
