"""What was gained and at what cost, in the sentence that opens a report."""

from collections.abc import Mapping
from dataclasses import dataclass

from simreg.report.scores import Change, Focus, Part, change
from simreg.report.study import Model, Study
from simreg.verdict.rule import BEST_FIRST, Verdict


@dataclass(frozen=True)
class Answer:
    focus: Focus
    # The setting that the headline speaks of: of those with the best verdict, the best on the challenge.
    leader: Model
    changes: Mapping[Model, Mapping[Part, Change]]
    # A setting has none without a baseline.
    verdicts: Mapping[Model, Verdict]
    headline: str

    @property
    def verdict(self) -> Verdict | None:
        return self.verdicts.get(self.leader)

    def tone(self, main: Model, part: Part) -> str:
        """A rise is shown as a gain only for a model that helped: a worse one rises on hard rows too."""
        outcome, verdict = self.changes[main][part].outcome, self.verdicts.get(main)
        return "unclear" if outcome == "gain" and verdict and verdict.outcome != "helped" else outcome


def find_answer(study: Study, focus: Focus) -> Answer:
    parts = [*focus.pair, *focus.others]
    changes = {main: {part: change(study, main, part) for part in parts} for main in study.mains}
    verdicts = {
        main: Verdict.over_seeds(found)
        for main in study.mains
        if (found := [each for run in main.runs if (each := run.verdict(study.allow_code))])
    }

    def standing(main: Model) -> tuple:
        first, outcome = changes[main][parts[0]], verdicts[main].outcome if main in verdicts else "unclear"
        return first.gain is not None, -BEST_FIRST.index(outcome), first.gain or 0, first.accuracy

    leader = max(study.mains, key=standing)
    collapsed = leader in verdicts and verdicts[leader].outcome == "collapsed"
    line = headline(leader.name, {part: changes[leader][part] for part in focus.pair}, collapsed)
    return Answer(focus, leader, changes, verdicts, line)


def headline(name: str, changes: Mapping[Part, Change], collapsed: bool = False) -> str:
    if collapsed or any(each.gain is None for each in changes.values()):
        scores = (f"{each.accuracy:.1f}% on {_in_words(part)}" for part, each in changes.items())
        return f"{name} scores {' and '.join(scores)}."
    outcomes = {each.outcome for each in changes.values()}
    if outcomes == {"unclear"}:
        return f"{name} made no clear difference on {' or on '.join(map(_in_words, changes))}."
    clauses: list[str] = []
    for part, each in changes.items():
        size = f"{abs(each.gain or 0):.1f}{'' if clauses and 'points' in clauses[0] else ' points'}"
        verb = {"gain": f"gained {size}", "loss": f"lost {size}", "unclear": "made no clear difference"}
        clauses.append(f"{verb[each.outcome]} on {_in_words(part)}")
    return f"{name} {(', but ' if outcomes == {'gain', 'loss'} else ' and ').join(clauses)}."


def meaning(study: Study, part: Part) -> str:
    """A few words on what a score on this part shows."""
    if part.rows:
        return "The bias model is wrong"
    if study.run.is_planted:
        forms = {"biased": "The planted token is right", "anti-biased": "The planted token is wrong"}
        return forms.get(part.set.partition("/")[2], "No token is planted")
    return "Development set" if part.set == study.run.development else "Evaluation set"


def _in_words(part: Part) -> str:
    return f"the bias-{part.rows} rows of {part.set}" if part.rows else part.set
