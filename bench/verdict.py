"""How often the verdict is right, in simulations with a known truth: python -m bench.verdict [--runs 400]"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from simreg.data.labels import NO_CLASS
from simreg.verdict.answers import Answers, Evaluation
from simreg.verdict.choice import choosing_rows, search
from simreg.verdict.finding import measure
from simreg.verdict.gap import Copies
from simreg.verdict.goal import Goal
from simreg.verdict.intervals import gain
from simreg.verdict.rule import Verdict, outcome_of

POPULATION = 400_000
LIMIT = 1.5
PARTS = ("class", "group", "word", "output")


@dataclass(frozen=True)
class World:
    """Two classes. The baseline adds up honest evidence and a cue that is wrong on a quarter of the rows."""

    gold: np.ndarray
    cue: np.ndarray
    evidence: np.ndarray
    # What each of eight repairs changes at random, as another training run would.
    noise: np.ndarray
    groups: np.ndarray

    @classmethod
    def draw(cls, seed: int, rows: int, groups: int = 4, skew: float = 1.0) -> "World":
        """Each class has equally many groups. The largest has `skew` times the rows of the smallest."""
        random = np.random.default_rng(seed)
        gold = random.integers(2, size=rows)
        cue = np.where(random.random(rows) < 0.25, 1 - gold, gold)
        odds = np.geomspace(1, skew, groups // 4)
        source = random.choice(len(odds), rows, p=odds / odds.sum())
        evidence = (2 * gold - 1) + random.normal(size=rows)
        return cls(gold, cue, evidence, random.normal(size=(8, rows)), 4 * source + 2 * gold + cue)

    def evaluation(self, lean: float, noise: float, share: float = 1.0, repair: int = 0) -> Evaluation:
        """The repair leans on the cue by `lean`, where the baseline leans by 0.55, which is the best."""
        before = self.evidence + 0.55 * (2 * self.cue - 1)
        after = before + share * ((lean - 0.55) * (2 * self.cue - 1) + noise * self.noise[repair])
        logits = (np.column_stack([0 * each, each]) for each in (before, after))
        attribute = self.groups // 4 * 2 + self.cue
        names = tuple(map(str, range(attribute.max() + 1)))
        whole = Answers(*logits, self.gold, np.arange(2), ("0", "1"), attribute, names)
        return Evaluation("dev", [whole], self.cue != self.gold)


def run(world: World, goal: Goal, repairs: Sequence[tuple[float, float]]) -> tuple[str, int, float]:
    """The outcome, the winner and its share, from the steps that a real run takes."""
    chosen = choosing_rows(world.groups)

    def at(repair: int, rows: np.ndarray, share: float) -> Evaluation:
        return world.evaluation(*repairs[repair], share, repair)[rows]

    best = [search(partial(at, repair, chosen), goal).best for repair in range(len(repairs))]
    winner = max(range(len(best)), key=lambda repair: best[repair].merit)
    if (share := best[winner].share) == 0:
        return "unclear", winner, share
    found = measure(
        at(winner, ~chosen, share), goal, all_rows=world.evaluation(*repairs[winner], share, winner)
    )
    return outcome_of(found, goal.max_loss), winner, share


def share_helped(runs: int, rows: int, goal: Goal, repairs: Sequence[tuple[float, float]]) -> float:
    return np.mean([run(World.draw(seed, rows), goal, repairs)[0] == "helped" for seed in range(runs)])


def share_over_limit(runs: int, rows: int, metric: str) -> tuple[float, int]:
    """Of the runs that helped, and their number. The repairs go too far, so each run must hold them back."""
    everyone, goal, over = World.draw(10**6, POPULATION), Goal(metric, LIMIT), []
    for seed in range(runs):
        repairs = [(lean, 0.3) for lean in np.random.default_rng(seed).uniform(-0.4, 0.1, 3)]
        outcome, winner, share = run(World.draw(seed, rows), goal, repairs)
        if outcome == "helped":
            over.append(-gain(everyone.evaluation(*repairs[winner], share, winner).whole).points > LIMIT)
    return np.mean(over or [0]), len(over)


def coverage(runs: int, rows: int, metric: str, lean: float, **shape: float) -> dict[str, float]:
    """For each interval of a finding, the share of runs in which it holds the population's figure."""
    goal = Goal(metric)

    def estimates(world: World) -> dict:
        found = measure(world.evaluation(lean, 0.3), goal)
        return {"gain": found.gain, "net gain": found.net_gain, "cost": found.cost}

    truth = estimates(World.draw(10**6, POPULATION // 2, **shape))
    found = [estimates(World.draw(seed, rows, **shape)) for seed in range(runs)]
    return {
        name: np.mean([each[name].low <= true.points <= each[name].high for each in found])
        for name, true in truth.items()
    }


def lean_that_gains(points: float, noise: float) -> float:
    everyone = World.draw(10**6, POPULATION)
    leans = np.linspace(0.55, 0.2, 15)
    gains = [gain(everyone.evaluation(lean, noise).ordinary_and_hard[1]).points for lean in leans]
    return float(np.interp(points, gains, leans))


def scripted(seed: int, rows: int, broken: float, fixed: float, labelled: float) -> Answers:
    """The baseline is right on 85% of the rows. So many of all rows become wrong, and so many right."""
    random = np.random.default_rng(seed)
    gold, kind = (
        random.integers(2, size=rows),
        random.choice(4, rows, p=[0.85 - broken, broken, fixed, 0.15 - fixed]),
    )
    leads = random.exponential(size=rows) * (2 * gold - 1)
    before, after = (
        np.outer(np.where(np.isin(kind, right), leads, -leads), [-1, 1]) for right in ([0, 1], [0, 2])
    )
    known = np.where(random.random(rows) < labelled, gold, NO_CLASS)
    return Answers(before, after, known, np.arange(2), ("0", "1"), np.zeros(rows, int))


def copies(seed: int, closes: bool) -> dict[str, Copies]:
    random = np.random.default_rng([seed, 1])
    texts, words = random.normal(size=(100, 1, 2)), random.normal(size=(2, 100, 4, 2))
    return {"gap": Copies(texts + words[0], texts + (0 if closes else 1) * words[1], False, "abcd")}


def judged(rows: Answers, seed: int, closes: bool | None = None) -> Verdict:
    """By accuracy or, where it is said whether the repair `closes` a gap between copies, by that."""
    evaluation, goal = Evaluation("dev", [rows]), Goal("accuracy" if closes is None else "closing", LIMIT)
    if closes is not None:
        evaluation = replace(evaluation, copies=copies(seed, closes))
    return Verdict("dev", {"dev": measure(evaluation, goal)}, LIMIT)


def wrong_calls(runs: int, rows: int, labelled: float) -> dict[str, float]:
    """For each way to be wrong, the worst share of runs over how many answers change both ways."""
    calls = {
        "helped, gains nothing": lambda both: (both, both, None),
        "helped, closes no gap": lambda both: (both, both, False),
        "helped, costs twice the limit": lambda both: (both + 2 * LIMIT / 100, both, True),
        "passed, 5 points worse": lambda both: (both + 0.05, both, None),
    }

    def is_wrong(name: str, seed: int, broken: float, fixed: float, closes: bool | None) -> bool:
        verdict = judged(scripted(seed, rows, broken, fixed, labelled), seed, closes)
        return verdict.gate("hurt") == "passed" if name.startswith("passed") else verdict.outcome == "helped"

    return {
        name: max(
            np.mean([is_wrong(name, seed, *call(both)) for seed in range(runs)]) for both in (0, 0.01, 0.05)
        )
        for name, call in calls.items()
    }


def share_found(runs: int, both_ways: float, ordinary_rows: int = 3000) -> float:
    """Of 1,000 hard rows 6% are fixed and 1% broken. Besides, so many of all answers change each way."""

    def outcome(seed: int) -> str:
        random = np.random.default_rng(seed)
        hard = np.arange(1000 + ordinary_rows) < 1000
        gold, luck = random.integers(2, size=len(hard)), random.random(len(hard))
        leads = random.normal(np.where(hard, 0.2, 1.3), 1)
        right = np.where(hard, 0.579, 0.903)
        turns = luck < np.where(
            leads > 0, (both_ways + 0.01 * hard) / right, (both_ways + 0.06 * hard) / (1 - right)
        )
        before, after = (
            np.outer(each * (2 * gold - 1), [-1, 1]) for each in (leads, np.where(turns, -leads, leads))
        )
        rows = Answers(before, after, gold, np.arange(2), ("0", "1"), np.zeros(len(hard), int))
        return outcome_of(measure(Evaluation("dev", [rows], hard), Goal("accuracy", LIMIT)), LIMIT)

    return np.mean([outcome(seed) == "helped" for seed in range(runs)])


def with_a_ruined_part(seed: int, rows: int, kind: str, size: int, kept: float, labelled: float) -> Verdict:
    """A repair that keeps only the fraction `kept` of one part's right answers, which the average hides.

    The baseline is right on 90% of every part. The repair fixes half of its other errors, and closes a gap.
    """
    random, is_ruined = np.random.default_rng([seed, rows]), np.arange(rows) < size
    gold = np.where(is_ruined, 2 if kind == "class" else 1, random.integers(2, size=rows))
    has_it = is_ruined | ((gold == 0) & (random.random(rows) < 0.3))
    if kind == "output":
        gold = is_ruined.astype(int)
    before = random.random(rows) < 0.9
    after = np.where(is_ruined, before & (random.random(rows) < kept), before | (random.random(rows) < 0.5))
    names = ("0", "1", "2")[: gold.max() + 1]
    logits = (np.eye(len(names))[np.where(each, gold, (gold == 0).astype(int))] for each in (before, after))
    known = np.where(random.random(rows) < labelled, gold, NO_CLASS)
    attribute = (has_it.astype(int), ("x", "y")) if kind == "group" else (np.zeros(rows, int), ())
    outputs, words = [Answers(*logits, known, np.arange(len(names)), names, *attribute, "last")], None
    if kind == "output":
        outputs.insert(0, replace(scripted(seed, rows, 0, 0.05, labelled), output="first"))
    if kind == "word":
        harmless = [{f"w{random.integers(30)}"} if random.random() < 0.5 else set() for _ in range(rows)]
        words = np.where(is_ruined, {"live"}, np.array(harmless, object))
    evaluation = Evaluation("dev", outputs, words=words, copies=copies(seed, True))
    judging = evaluation[~choosing_rows(np.zeros(rows, int))]
    found = measure(judging, Goal("closing", LIMIT), all_rows=evaluation) if labelled == 1 else None
    return Verdict("dev", {"dev": found or measure(evaluation, Goal("closing", LIMIT))}, LIMIT)


def share_served(runs: int, rows: int, kind: str, kept: float, labelled: float = 1) -> float:
    """Of the runs in which a part of 20 rows is ruined, those that are accepted or pass the gate."""
    verdicts = (with_a_ruined_part(seed, rows, kind, 20, kept, labelled) for seed in range(runs))
    return np.mean([each.is_accepted or each.gate("hurt") == "passed" for each in verdicts])


def table(runs: int) -> Iterator[tuple[str, str]]:
    for rows, labelled, kept in product((200, 1000, 5000), (1, 0.5), (0, 0.25, 0.5, 1)):
        cells = ", ".join(f"{kind} {share_served(runs, rows, kind, kept, labelled):.1%}" for kind in PARTS)
        yield f"served, with {kept:.0%} kept of a part of 20 in {rows} rows, {labelled:.0%} labelled", cells
    for both_ways in (0, 0.01, 0.03):
        yield (
            f"helped, for 5 points on 1,000 hard rows, {both_ways:.0%} of all answers changing each way",
            f"{share_found(runs, both_ways):.1%}",
        )
    for rows, labelled in product((50, 100, 200, 500, 2000), (1, 0.5, 0)):
        cells = ", ".join(f"{name} {share:.1%}" for name, share in wrong_calls(runs, rows, labelled).items())
        yield f"{rows} rows, {labelled:.0%} labelled", cells
    for metric in ("accuracy", "worst_group"):
        goal = Goal(metric, LIMIT)
        for count in (1, 8):
            helped = partial(share_helped, runs, 4000, goal, [(0.55, 0.3)] * count)
            yield f"{metric}: helped, for the best of {count} that do nothing", f"{helped():.1%}"
        for rows in (250, 1000, 4000):
            over, count = share_over_limit(runs, rows, metric)
            yield f"{metric}: over the limit, of {count} that helped on {rows} rows", f"{over:.1%}"
    for noise in (0.1, 0.3):
        repair = [(lean_that_gains(5, noise), noise)]
        found = share_helped(runs, 4000, Goal("accuracy", LIMIT), repair)
        yield f"helped, for a gain of 5 points on 1,000 hard rows, noise {noise}", f"{found:.1%}"
    shapes = [("worst_group", {"groups": n, "skew": skew}) for n, skew in ((4, 1), (8, 5), (16, 1), (16, 10))]
    for metric, shape in [*((each, {}) for each in ("accuracy", "balanced_accuracy", "macro_f1")), *shapes]:
        for rows, lean in ((300, 0.3), (2000, 0.3), (2000, 0.0), (2000, 0.55)):
            shares = coverage(runs, rows, metric, lean, **shape)
            cells = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
            yield f"{metric} {shape or ''}: coverage on {rows} rows, lean {lean}", cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    for name, figure in table(parser.parse_args().runs):
        print(f"| {name} | {figure} |", flush=True)
