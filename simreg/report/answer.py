"""The first screen of a report. Every change on it is one that the verdict measured."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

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
    is_less_better: bool = False
    has_helped: bool = False

    @property
    def tone(self) -> str:
        """A rise is shown as a gain only for a model that helped: a worse one rises on hard rows too."""
        change = -self.change if self.is_less_better else self.change
        return "loss" if change.high < 0 else "gain" if change.low > 0 and self.has_helped else "unclear"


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
        return [replace(each, has_helped=verdict.outcome == "helped") for each in _cards(verdict)]


def find_answer(study: Study, focus: Focus) -> Answer:
    verdicts = {main: found for main in study.mains if (found := verdict_of(main.runs, study.allow_code))}

    def standing(main: Model) -> tuple[int, float]:
        return -BEST_FIRST.index(verdicts[main].outcome), verdicts[main].finding.net_gain.points

    return Answer(focus, max(verdicts, key=standing, default=study.mains[0]), verdicts)


def _cards(verdict: Verdict) -> Iterator[Card]:
    found = verdict.finding
    metric, cost_metric = (METRIC_NAMES[each] for each in (found.metric, found.cost_metric or found.metric))
    if found.metric == "worst_group":
        count = found.groups[worst].rows if (worst := found.worst_group) else None
        yield Card("The worst group", f"now '{worst}'" if worst else metric, replace(found.gain, rows=count))
    elif found.hard_rows == CONFLICTING.format(found.set):
        rows = f"the rows of {found.set} that the bias model gets wrong"
        yield Card("Where the shortcut misleads", f"{metric} on {rows}", found.gain)
    elif found.hard_rows != found.set and found.metric != "closing":
        yield Card("Where the shortcut misleads", f"{metric} on {found.hard_rows}", found.gain)
    for name, change in found.changes.items():
        if name != found.cost_metric:
            yield Card(
                METRIC_NAMES[name].capitalize(), f"on {found.set}", change, name not in ("accuracy", "recall")
            )
    yield Card("The model as a whole", f"{cost_metric} on {found.set}", -found.cost)
    for name, other in verdict.findings.items():
        if name != found.set and other.metric == "worst_group":
            yield Card(name, f"{metric} on this set", other.gain)
        elif name != found.set:
            yield Card(name, f"{METRIC_NAMES[other.cost_metric or other.metric]} on this set", -other.cost)
