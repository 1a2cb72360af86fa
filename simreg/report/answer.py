"""The first screen of a report. Every change on it is one that the verdict measured."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from simreg.data.scoring import METRIC_NAMES, metric_of
from simreg.report.scores import Focus
from simreg.report.study import Model, Study
from simreg.runs.finished import verdict_of
from simreg.support.wording import count_of
from simreg.verdict.answers import CONFLICTING
from simreg.verdict.estimate import Estimate
from simreg.verdict.finding import OWN_GAPS, Finding
from simreg.verdict.goal import HARMS
from simreg.verdict.phrasing import gap_name, quoted, rate_name
from simreg.verdict.rule import BEST_FIRST, Verdict
from simreg.verdict.sentences import THRESHOLD, summary

_TITLES = {
    "ordinary": "Where the shortcut is right",
    "gap": "Swapped words",
    "phrase_gap": "Ignored phrases",
    "unlisted_gap": "Words like them",
    "kept_gap": "Earlier lists",
    "contrast": "Unlike words",
    "flips": "Flipped answers",
}


@dataclass(frozen=True)
class Card:
    title: str
    meaning: str
    change: Estimate
    is_less_better: bool = False
    has_helped: bool = False
    # Whether its ends are the worst and the best case of missing labels.
    is_range: bool = False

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
    def is_served(self) -> bool:
        """Whether the first seed's model/ holds its repair."""
        verdict = self.leader.run.verdict(allow_code=False) if len(self.leader.runs) > 1 else self.verdict
        return verdict is None or verdict.is_accepted

    @property
    def decision(self) -> str:
        verdict = self.verdict
        assert verdict is not None
        if verdict.outcome == "helped":
            return (
                "Ship the model with its moved threshold."
                if verdict.winner == THRESHOLD
                else "Ship the repaired model."
            )
        is_undecided = verdict.outcome == "unclear" and not verdict.rejected
        return "Do not ship this model yet." if is_undecided else "Do not ship this model."

    @property
    def shortcut(self) -> str:
        """What the run was against, by its listed words if the recipe has them."""
        bias = self.leader.run.bias
        lists = (
            [each] if isinstance(each, str) else each
            for key in ("words", "phrases")
            if (each := bias.get(key))
        )
        words = [word if isinstance(word, str) else ", ".join(word) for each in lists for word in each]
        return f"{bias['kind']}: {quoted(*words)}" if words else f"{bias['kind']} bias"

    @property
    def figures(self) -> list[tuple[str, Estimate]]:
        """Every number that the cards and the sentences give."""
        verdict = self.verdict
        assert verdict is not None
        found = verdict.finding
        rows = [
            (f"{each.title}: {each.meaning}", each.change)
            for each in self.cards(self.leader)
            if not each.is_range
        ]
        gains = {
            "The gap that is closed": found.gain if found.metric == "closing" and not found.pairs else None,
            "The gain beyond what the baseline could reach without learning": None
            if found.metric in HARMS
            else found.net_gain,
            "The gain over a threshold that is moved as far": found.over_threshold,
        }
        rows += [(name, replace(each, before=None)) for name, each in gains.items() if each]
        for name, each in verdict.findings.items():
            if each.auc:
                change = each.auc[1] - each.auc[0]
                rows.append((f"AUC on {name}", Estimate(change, change, change, each.auc[0])))
        return rows

    @property
    def headline(self) -> str:
        if self.verdict:
            return summary(self.verdict)
        run = self.leader.run
        scores = (
            f"{100 * (metric_of(each, run.metric) or 0):.1f}% on {name}"
            for name, each in run.metrics["main"].items()
        )
        return f"The model scores {' and '.join(scores)}."

    def cards(self, main: Model) -> list[Card]:
        verdict = self.verdicts.get(main)
        if verdict is None:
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
        whose = "as the mean over the outputs" if found.cost_output else "for each model"
        yield Card("The worst group", f"the lowest accuracy of any group of {found.set}, {whose}", found.gain)
    elif found.hard_rows == CONFLICTING.format(found.set):
        rows = f"the rows of {found.set} that the bias model gets wrong"
        yield Card("Where the shortcut misleads", f"{metric} on {rows}", found.gain)
    elif found.hard_rows != found.set and found.metric != "closing":
        yield Card("Where the shortcut misleads", f"{metric} on {found.hard_rows}", found.gain)
    if found.pairs:
        (before, after), name = found.pairs[0].gap, gap_name(found.pairs[0], len(found.pairs) > 1).rstrip(",")
        yield Card("The shortcut", name, replace(-found.gain, before=before, points=after - before), True)
    for name, change in found.changes.items():
        title, meaning = _TITLES.get(name, METRIC_NAMES[name].capitalize()), f"on {found.set}"
        if name in (*HARMS, "recall", "false_positive_rate"):
            title = title if name not in HARMS else "The harm" if name == found.metric else "The price"
            meaning = f"{rate_name(found, name)}, {meaning}"
        elif name in _TITLES:
            meaning = metric if name == "ordinary" else METRIC_NAMES[name]
        if name != found.cost_metric and not (found.pairs and name in OWN_GAPS):
            yield Card(title, meaning, change, name not in ("accuracy", "recall", "ordinary", "contrast"))
    yield _cost_card("The model as a whole", f"{cost_metric} on {found.set}", found)
    for name, other in verdict.findings.items():
        area = f"; its AUC went from {other.auc[0]:.1f} to {other.auc[1]:.1f}" if other.auc else ""
        if name != found.set and other.metric == "worst_group":
            yield Card(name, f"{metric} on this set{area}", other.gain)
        elif name != found.set:
            yield _cost_card(
                name, f"{METRIC_NAMES[other.cost_metric or other.metric]} on this set{area}", other
            )


def _cost_card(title: str, meaning: str, found: Finding) -> Card:
    meaning += f", for {quoted(found.cost_output)}" if found.cost_output else ""
    if not found.unsettled:
        return Card(title, meaning, -found.cost)
    ends = replace(-found.cost, low=-found.cost.points, high=-found.at_best.cost.points)
    lacking = count_of(found.unsettled, "changed answer")
    return Card(
        title, f"{meaning}: the worst and the best case of {lacking} without a label", ends, is_range=True
    )
