"""The edited copies of a set's texts on which a run measures its gaps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from simreg.data.edits import Edit, Swap, Template, Texts
from simreg.data.examples import Examples
from simreg.data.word_list import WordSet
from simreg.methods.repairs import UNLISTED
from simreg.verdict.gap import Copies, copies_of, strongest_sets

# A model's logits for a whole set.
Model = Callable[[Examples], np.ndarray]
# How many entries of a long list are measured: by the baseline's answers, and by the repair's.
_STRONGEST = 6, 4
_UNLISTED_COPIES = 4


@dataclass(frozen=True)
class Edited:
    """Copies of some texts, with those of one text in a row."""

    gap: str
    examples: Examples
    copies_per_text: int
    names: Sequence[str] = ()

    def answered(self, before: Model, after: Model, sigmoids: bool) -> Copies:
        texts = len(self.examples) // self.copies_per_text
        first, second = (x(self.examples).reshape(texts, self.copies_per_text, -1) for x in (before, after))
        return Copies(first, second, sigmoids, self.names)


def edited_copies(
    edit: Edit, is_kept: bool, rows: Sequence[Texts], count: int, models: Sequence[Model], sigmoids: bool
) -> Iterator[Edited]:
    """Of so many templates. A long list has the entries that move one of the `models` most."""
    random = np.random.default_rng(0)
    templates = edit.templates_from(rows, count, random)
    if not templates:
        return
    strongest: set[WordSet] = set()
    for model, most in zip(models, _STRONGEST, strict=False):
        strongest.update(strongest_sets(edit, edit.sets, templates, model, sigmoids, most))
    sets = [each for each in edit.sets if each in strongest]
    gap = "kept_gap" if is_kept else "gap" if isinstance(edit, Swap) else "phrase_gap"
    yield Edited(gap, copies_of(templates, sets), len(sets), [", ".join(each) for each in sets])
    if is_kept:
        return
    if held_out := edit.split(len(rows[0]))[1]:
        copies = [x.filled(words) for x in templates for words in held_out.drawn(_UNLISTED_COPIES, random)]
        yield Edited(UNLISTED, Examples.from_rows(UNLISTED, copies), len(copies) // len(templates))
    if isinstance(edit, Swap) and (pairs := _contrasts(edit, templates, random)):
        yield Edited("contrast", Examples.from_rows("contrast", pairs), 2)


def _contrasts(edit: Edit, templates: Sequence[Template], random: np.random.Generator) -> list[Texts]:
    """Pairs with the same word in both texts, each followed by one with different words."""
    pairs: list[Texts] = []
    # Words that stand where the user's texts have them show it best.
    for template in [each for each in templates if each.words] or templates:
        first, second = edit.drawn(2, random)
        unlike = template.unlike(first, second)
        if unlike:
            pairs += [template.filled(first), unlike]
    return pairs
