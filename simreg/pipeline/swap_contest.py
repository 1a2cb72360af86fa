"""The candidates for taking swapped words out of a model, the choice between them, and its verdict."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from simreg.console import say
from simreg.data.labels import LabelMatch
from simreg.data.swaps import Swaps
from simreg.methods.evidence import Evidence
from simreg.methods.repairs import Blend
from simreg.methods.swap_training import training_rows, training_stage
from simreg.models.tying import Tying
from simreg.pipeline.saved import Classifier
from simreg.pipeline.scores import Metrics
from simreg.pipeline.swap_trials import Answering, SwapTrials
from simreg.stages.stage import Assembly, Stage
from simreg.stages.trained import Trained
from simreg.verdict.rule import Verdict

_TIED = "one-embedding"
# By name, whether it holds the representations too.
_TRAINED = {"swap-training": False, "simreg": True}
_SHARES = (1.0, 0.5)
_ABOUT_AS_MUCH = 0.03


class Outcome(NamedTuple):
    metrics: Metrics
    verdict: Verdict


@dataclass(frozen=True, eq=False)
class Option:
    """A share of a trained model, or none; and then, or not, one embedding for the listed words."""

    method: str | None
    trained: Trained | None
    share: float
    is_tied: bool
    # The share of the gap that it closes, as the mean over the listed and the held-out words.
    merit: float = 0.0

    @property
    def name(self) -> str:
        return " + ".join(filter(None, [self.method, _TIED * self.is_tied])) or "baseline"


class SwapContest:
    def __init__(
        self, evidence: Evidence, classifier: Classifier, swaps: Swaps, matches: Mapping[str, LabelMatch]
    ) -> None:
        self._evidence, self._runner, self._swaps = evidence, evidence.stages, swaps
        self._baseline, self._tying = evidence.baseline(), Tying(classifier.learner, swaps.sets)
        self._trials = SwapTrials(self._runner.task.data, classifier, swaps, matches, self._baseline)

    def run(self, method: str) -> tuple[Outcome, Assembly]:
        """The options are tried from the highest merit down, and the first that is cheap enough wins."""
        limit, costs = self._evidence.goal.max_loss, dict[Option, float]()
        unchanged = Option(None, None, 0.0, False)

        def is_cheap(option: Option) -> bool:
            if option not in costs:
                costs[option] = self._trials.choosing_cost(self._answering(option))
                say(
                    f"auto: {option.name} closes {option.merit:.0%} of the gap, and costs {costs[option]:.1f}"
                )
            return limit is None or costs[option] <= limit + 1e-6

        options = [Option(None, None, 1.0, True, self._trials.merit(None, is_tied=True))] * (method == "auto")
        # With no word held out there is nothing that training could show beyond the embedding.
        if self._trials.held_out or not (options and is_cheap(options[0])):
            options += self._trained_options([*_TRAINED] if method == "auto" else [method])
        # Of those that close about as much, the simplest comes first.
        ranked = sorted(options, key=lambda each: -round(each.merit / _ABOUT_AS_MUCH))
        winner = next((each for each in ranked if each.merit > _ABOUT_AS_MUCH and is_cheap(each)), unchanged)
        answering = self._answering(winner)
        findings, metrics = self._trials.judge(answering, self._answering(replace(winner, is_tied=False)))
        rejected = None
        if not winner.share:
            best = self._answering(ranked[0]), self._answering(replace(ranked[0], is_tied=False))
            rejected = self._trials.judge(*best)[0][self._trials.development]
        rows = [_row(each, costs.get(each), winner) for each in [unchanged, *options]]
        verdict = Verdict(
            self._trials.development, findings, limit, {}, (), winner.share, rejected, rows, winner.name
        )
        identity = [self._baseline.key, winner.trained and winner.trained.key, winner.share, winner.is_tied]
        return Outcome(metrics, verdict), Assembly([identity, self._swaps.sets], partial(_save, answering))

    def _trained_options(self, methods: list[str]) -> Iterator[Option]:
        runner, taught = self._runner, self._trials.taught
        tying = Tying(runner.task.model, taught)
        save = partial(_save_tied, tying, self._baseline)
        assembly = Assembly([self._baseline.key, taught], save)
        teacher = runner.run(Stage("guide", model=tying.learner, assemble=lambda _: assembly))
        rows = training_rows(runner.task, self._swaps, taught, runner.settings)
        for method in methods:
            say(f"auto: {method}")
            stage = training_stage(rows, teacher, _TRAINED[method])
            trained = runner.trained[f"{method}/main"] = runner.for_candidate(method).run(stage)
            for share in _SHARES:
                option = Option(method, trained, share, False)
                answering = self._answering(option)
                for is_tied in (True, False):
                    yield replace(option, is_tied=is_tied, merit=self._trials.merit(answering, is_tied))

    def _answering(self, option: Option) -> Answering:
        baseline = self._baseline
        model = Blend(baseline, option.trained).model(option.share) if option.trained else baseline.load()
        if not option.is_tied:
            return Answering(baseline, model)
        return Answering(replace(baseline, learner=self._tying.learner), self._tying.applied_to(model.cpu()))


def _save(answering: Answering, folder: Path) -> None:
    model = answering.model.cpu()
    answering.stage.learner.save(model, model.state_dict(), folder)


def _save_tied(tying: Tying, baseline: Trained, folder: Path) -> None:
    _save(Answering(replace(baseline, learner=tying.learner), tying.applied_to(baseline.load())), folder)


def _row(option: Option, cost: float | None, winner: Option) -> dict[str, Any]:
    if option == winner:
        result = "won"
    elif not option.share:
        result = "unchanged"
    elif cost is not None:
        result = "lost"
    else:
        result = "closes less" if option.merit < winner.merit else "closes about as much"
    cost = 0.0 if not option.share else cost and round(cost, 3)
    return {
        "name": option.name,
        "share": option.share,
        "gain": round(100 * option.merit, 3),
        "cost": cost,
        "result": result,
    }
