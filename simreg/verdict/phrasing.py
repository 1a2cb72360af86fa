"""What the sentences and the tables of a verdict call a part, a rate and a gap."""

from simreg.support.wording import count_of, excerpt
from simreg.verdict.estimate import Estimate
from simreg.verdict.finding import Finding
from simreg.verdict.gap import Pair
from simreg.verdict.parts import WITH_WORDS, WITHOUT_WORDS, Part

TRADES = {
    "gift": "Those answers were the shortcut's gift: without the words, the baseline is as weak there.",
    "evening": "That is the price of lifting the weakest, and is not clearly below the baseline's mean.",
    "guess": "The baseline knows little there, and had those answers by guessing.",
    "price": "That is the price that `reduce` names.",
}
_MOST_NAMED, _LONGEST_NAME = 5, 80
_TEXTS = {"": "", WITH_WORDS: " with a listed word", WITHOUT_WORDS: " without a listed word"}


def quoted(*names: str) -> str:
    shown = [f"'{excerpt(name, _LONGEST_NAME)}'" for name in names[:_MOST_NAMED]]
    return ", ".join([*shown, "..."] if len(names) > _MOST_NAMED else shown)


def part_name(part: Part, is_public: bool = False) -> str:
    if part.texts in _TEXTS and not part.is_word:
        texts = _TEXTS[part.texts]
    elif is_public:
        texts = " with one of the words" if part.is_word else " of one group"
    else:
        texts = (
            f" with {quoted(part.texts)}" if part.is_word else f" with {excerpt(part.texts, _LONGEST_NAME)}"
        )
    return f"{quoted(part.label)} texts{texts}"


def fall_of(part: Part, is_public: bool = False) -> str:
    if part.unsettled is None:
        return f"Accuracy on the {part.rows:,} {part_name(part, is_public)} {went(part.change)}"
    lost = count_of(part.broken - part.fixed, "right answer")
    return f"Among the {part_name(part, is_public)}, it loses {lost}"


def rate_name(found: Finding, name: str) -> str:
    """The rows that one of the rates in its `changes` counts."""
    negative, positive = [*map(quoted, found.negative_and_positive or ())] or ("negative", "positive")
    own, said = {"recall": (positive, positive), "false-negatives": (positive, negative)}.get(
        name, (negative, positive)
    )
    if name == found.metric and found.has_listed_texts:
        return f"the {own} texts with a listed word that are called {said}"
    return f"all {own} texts that are called {said}"


def gap_name(pair: Pair, is_widest: bool = False) -> str:
    first, second = map(quoted, pair.names)
    cause = f"between {first} and {second}" if pair.names[0] else f"made by {second}"
    return f"the widest gap, {cause}," if is_widest else f"the gap {cause}"


def went(change: Estimate, is_gap: bool = False) -> str:
    before, after = (abs(max((change.before or 0) + each, 0.0)) for each in (0, change.points))
    return (
        f"went from {before:.1f} to {after:.1f} points"
        if is_gap
        else f"went from {before:.1f}% to {after:.1f}%"
    )
