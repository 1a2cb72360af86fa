"""The first screen of a report. Every change on it is one that the verdict measured."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from simreg.data.scoring import METRIC_NAMES, metric_of
from simreg.pipeline.finished import verdict_of
from simreg.report.scores import Focus
from simreg.report.study import Model, Study
from simreg.verdict.finding import CONFLICTING
from simreg.verdict.intervals import Estimate
from simreg.verdict.rule import BEST_FIRST, Verdict


@dataclass(frozen=True)
class Card:
    title: str
    meaning: str
    change: Estimate
    has_helped: bool

    @property
    def tone(self) -> str:
        """A rise is shown as a gain only for a model that helped: a worse one rises on hard rows too."""
        return (
            "loss"
            if self.change.high < 0
            else "gain"
            if self.change.low > 0 and self.has_helped
            else "unclear"
        )


@dataclass(frozen=True)
class Answer:
    focus: Focus
    # The setting that the page speaks of: of those with the best outcome, the one that gains most.
    leader: Model
    # A setting has none without a baseline.
    verdicts: Mapping[Model, Verdict]

    @property
    def verdict(self) -> Verdict | None:
        return self.verdicts.get(self.leader)

    @property
    def has_helped(self) -> bool:
        return self.verdict is not None and self.verdict.outcome == "helped"

    @property
    def headline(self) -> str:
        if self.verdict:
            return self.verdict.summary
        run = self.leader.run
        scores = (
            f"{100 * (metric_of(each, run.metric) or 0):.1f}% on {name}"
            for name, each in run.metrics["main"].items()
        )
        return f"The model scores {' and '.join(scores)}."

    def cards(self, main: Model) -> list[Card]:
        if (verdict := self.verdicts.get(main)) is None:
            return []
        return [Card(*each, has_helped=verdict.outcome == "helped") for each in _changes(verdict)]


def find_answer(study: Study, focus: Focus) -> Answer:
    verdicts = {main: found for main in study.mains if (found := verdict_of(main.runs, study.allow_code))}

    def standing(main: Model) -> tuple[int, float]:
        return -BEST_FIRST.index(verdicts[main].outcome), verdicts[main].finding.net_gain.points

    return Answer(focus, max(verdicts, key=standing, default=study.mains[0]), verdicts)


def _changes(verdict: Verdict) -> Iterator[tuple[str, str, Estimate]]:
    found = verdict.finding
    metric, cost_metric = (METRIC_NAMES[each] for each in (found.metric, found.cost_metric or found.metric))
    if found.hard_rows != found.set:
        is_part = found.hard_rows == CONFLICTING.format(found.set)
        rows = f"the rows of {found.set} that the bias model gets wrong" if is_part else found.hard_rows
        yield "Where the shortcut misleads", f"{metric} on {rows}", found.gain
    elif metric != cost_metric:
        worst = f", now {found.worst_group}" * (found.metric == "worst_group" and bool(found.worst_group))
        yield (
            "The worst group" if found.metric == "worst_group" else "The aim",
            f"{metric} on {found.set}{worst}",
            found.gain,
        )
    yield "The model as a whole", f"{cost_metric} on {found.set}", -found.cost
    for name, change in found.changes.items():
        if METRIC_NAMES[name] != cost_metric:
            yield METRIC_NAMES[name].capitalize(), f"on {found.set}", change
    for name, other in verdict.findings.items():
        if name != found.set:
            is_worst = other.metric == "worst_group"
            yield (
                name,
                f"{metric if is_worst else cost_metric} on this set",
                other.gain if is_worst else -other.cost,
            )
