"""The phrases that a model leans on. Its answers suggest them, and inserting them elsewhere proves it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import regex
from scipy.special import expit

from simreg.data.edits import LINK_START, Ignore, Texts
from simreg.data.examples import ROLES, Examples, Role
from simreg.data.logits import log_odds
from simreg.data.word_list import WordList, is_acronym, starred
from simreg.data.words import marked_runs_of
from simreg.diagnosis.audit.phrases import Phrase, PhraseMatrix, is_unspaced
from simreg.errors import InputError
from simreg.models.classifier import Classifier
from simreg.verdict.estimate import Estimate
from simreg.verdict.gap import mean_over_texts

LEAST_TEXTS = 20
# For a list of the usual length, so many phrases are tried in a few texts, and so many measured in more.
_USUAL_LENGTH, _FRAGMENTS = 20, 1000
_TRIED, _TEXTS_FOR_TRYING = 100, 10
_MEASURED, _TEXTS_FOR_MEASURING = 30, 50
# Fewer rows get fewer copies, so that a scan costs under three times a prediction, down to this fraction.
_COPIES_PER_ROW, _LEAST_EFFORT = 1.8, 0.3
_LEAST_ROWS, _ROWS_FOR_SPELLING = 3, 50
# In standard errors.
_LEAST_LINK = 2.0
# A phrase adds nothing to one of its own words that alone has so much of its link.
_WORD_ALONE = 0.6
_EXAMPLES_SHOWN = 3
# The end of a sentence before or after a phrase of words is no part of it.
_STOPS_AROUND = regex.compile(r"^(?:\p{Sentence_Terminal} )+(?=\w)|(?<=\w)(?: \p{Sentence_Terminal})+$")
_MARK = regex.compile(r"[\p{P}\p{S}]")
# After these, a link, a handle or a tag goes on in many ways.
_OPEN_ENDS = tuple("/=@#")


@dataclass(frozen=True)
class Flip:
    """A text, the same with the phrase put in, and the model's answer to each."""

    texts: Texts
    edited: Texts
    before: str
    after: str


@dataclass(frozen=True)
class Leaning:
    phrase: str
    # The column whose texts hold it, and how many do.
    field: str
    rows: int
    label: str
    # The mean rise of that label's probability, and the percentage of the answers that change.
    push: Estimate
    flips: float
    examples: list[Flip]


@dataclass(frozen=True, eq=False)
class _Suspect:
    # As `--ignore` takes it. Every figure is of what that would match.
    phrase: str
    role: Role
    # Those in which it was found, and all that it may match.
    rows: np.ndarray
    possible_rows: np.ndarray
    output: int
    link: float


class Scanner:
    def __init__(self, classifier: Classifier, examples: Examples) -> None:
        self._classifier, self._examples = classifier, examples
        distinct = np.random.default_rng(0).permutation(np.unique(examples.hashes, return_index=True)[1])
        if len(distinct) < LEAST_TEXTS:
            raise InputError(
                f"{examples.name} has {len(distinct)} different texts, and a scan needs {LEAST_TEXTS}."
            )
        # These rows suggest no phrase.
        reserved = distinct[: min(len(distinct) // 4, 2 * (_TEXTS_FOR_TRYING + _TEXTS_FOR_MEASURING))]
        self._for_trying, self._for_measuring = np.split(reserved, [max(len(reserved) // 6, 2)])
        self._suggests = np.isin(np.arange(len(examples)), distinct[len(reserved) :])
        self._logits, labels = classifier.outputs(examples), classifier.labels
        self._odds = self._log_odds(self._logits)
        self._labels = (*labels, f"not {labels[0]}") if len(labels) == 1 else labels

    def leanings(self, top: int) -> list[Leaning]:
        """Those that the model leans on most, by how often and how far. The largest push comes first."""
        scale = max(top / _USUAL_LENGTH, 1)
        suspects = [each for role in self._classifier.spec.fields for each in self._suspects(role, scale)]
        suspects = sorted(suspects, key=lambda each: -each.link)[: int(scale * _TRIED)]
        most_copies = _TRIED * _TEXTS_FOR_TRYING + _MEASURED * _TEXTS_FOR_MEASURING
        effort = np.clip(_COPIES_PER_ROW * len(self._examples) / most_copies, _LEAST_EFFORT, 1)
        tried = [*self._measured(suspects, self._for_trying, int(effort * _TEXTS_FOR_TRYING))]
        measured = self._measured(
            tried[: int(scale * _MEASURED)], self._for_measuring, int(effort * _TEXTS_FOR_MEASURING)
        )
        pushes, found = {each.phrase: each.push.points for each in measured.values()}, dict[str, Leaning]()
        for suspect, each in measured.items():
            # In lower case it matches the capitals too.
            is_covered = is_acronym(each.phrase) and pushes.get(each.phrase.lower(), 0) > each.push.points / 2
            if each.push.low > 0 and len(found) < top and not (is_covered or each.phrase in found):
                finder, texts = (
                    WordList([each.phrase]),
                    self._examples.texts_of(suspect.role, suspect.possible_rows),
                )
                found[each.phrase] = replace(each, rows=sum(bool(finder.found_in(text)) for text in texts))
        return sorted(found.values(), key=lambda each: -each.push.points)

    def _suspects(self, role: Role, scale: float) -> Iterator[_Suspect]:
        texts, odds, suggests = self._examples.column(role), self._odds, self._suggests
        links = suggests[:, None] * (odds - odds[suggests].mean(axis=0)) / (odds[suggests].std(axis=0) + 1e-9)
        lengths = (1, 2, 3) if is_unspaced(self._examples, role) else (1, 2)
        matrix = PhraseMatrix.of_field(self._examples, role, lengths, cut=marked_runs_of)
        counts = matrix.holds.T @ suggests.astype(float)
        common = np.flatnonzero(counts >= _LEAST_ROWS)
        holders, column_of = (
            matrix.holds[:, common].T.tocsr(),
            {x: at for at, x in enumerate(matrix.phrases[common])},
        )
        scores = (holders @ links) / np.sqrt(counts[common, None])
        ranked = np.argsort(-scores.max(axis=1), kind="stable")[: int(scale * _FRAGMENTS)]
        ranked, seen = ranked[scores[ranked].max(axis=1) > _LEAST_LINK], set[str]()
        for output in np.unique(scores[ranked].argmax(axis=1)):
            link, columns = links[:, output], common[ranked[scores[ranked].argmax(axis=1) == output]]
            phrases = [*islice(matrix.joined(columns, texts, link, marked_runs_of), int(scale * _TRIED))]
            for each in phrases:
                if any(self._explains(other, each, link) for other in phrases if other is not each):
                    continue
                score = link[each.rows].sum() / np.sqrt(max(suggests[each.rows].sum(), 1))
                words = _STOPS_AROUND.sub("", each.words)
                of_words = (holders[[column_of[x]]].indices for x in words.split() if x in column_of)
                possible = min(of_words, key=len, default=np.arange(len(texts)))
                for spelling in _spellings(words, texts.take(each.rows[:_ROWS_FOR_SPELLING]).to_pylist()):
                    if spelling not in seen:
                        yield _Suspect(spelling, role, each.rows, possible, output, score)
                    seen.add(spelling)

    def _explains(self, part: Phrase, whole: Phrase, link: np.ndarray) -> bool:
        """As "great" does "a great". A whole phrase also explains its left-over fragments."""
        if whole.holds(part):
            # Tags, links and emoticons have marks in common, which say nothing of any one of them.
            if _MARK.fullmatch(part.words) and len({*_MARK.findall(whole.words)}) > 1:
                return False
            alone = np.setdiff1d(part.rows, whole.rows)
            return (
                len(alone) > len(whole.rows) and link[alone].mean() >= _WORD_ALONE * link[whole.rows].mean()
            )
        return part.holds(whole) and 2 * len(part.rows) >= len(whole.rows)

    def _measured(
        self, suspects: Sequence[_Suspect], reserved: np.ndarray, count: int
    ) -> dict[_Suspect, Leaning]:
        texts, copies = dict(zip(reserved, self._examples.take(reserved).texts(), strict=True)), {}
        for each in suspects:
            some = zip(self._examples.texts_of(each.role, each.rows[:_ROWS_FOR_SPELLING]))
            edit = Ignore([each.phrase], ROLES.index(each.role)).met_in(some, is_needed=False)
            lacking = islice((row for row in reserved if not edit.holds(texts[row])), count)
            templates = {row: edit.template(texts[row]) for row in lacking}
            copies[each] = {row: x.filled(edit.sets[1]) for row, x in templates.items() if x}
        copies = {each: own for each, own in copies.items() if len(own) > 1}
        if not copies:
            return {}
        edited = Examples.from_rows(
            "edited copies", [text for own in copies.values() for text in own.values()]
        )
        logits = np.split(self._classifier.outputs(edited), np.cumsum([*map(len, copies.values())])[:-1])
        answers, spread = (
            dict(zip(copies, logits, strict=True)),
            self._odds[self._suggests].std(axis=0) + 1e-9,
        )

        def proved_link(each: _Suspect) -> float:
            """As much of the link as the push bears out. In log-odds, which a likely class does not cap."""
            push = (self._log_odds(answers[each]) - self._odds[[*copies[each]]]).mean(axis=0) / spread
            return min(each.link, push[each.output] * len(each.rows) ** 0.5)

        ranked = sorted(copies, key=proved_link, reverse=True)
        return {each: self._leaning(each, texts, copies[each], answers[each]) for each in ranked}

    def _leaning(
        self, suspect: _Suspect, texts: dict[int, Texts], copies: dict[int, Texts], logits: np.ndarray
    ) -> Leaning:
        both = self._logits[[*copies]], logits
        before, after = (expit(self._log_odds(each)) for each in both)
        # Of several sigmoids, a rare one may have the clearest link and yet hardly move.
        is_multi_label = self._classifier.has_sigmoids and len(self._classifier.labels) > 1
        output = (after - before).mean(axis=0).argmax() if is_multi_label else suspect.output
        old, new = (self._classifier.answers(each) for each in both)
        flips = [
            Flip(texts[row], copies[row], was, now)
            for row, was, now in zip(copies, old, new, strict=True)
            if was != now
        ]
        return Leaning(
            suspect.phrase,
            self._examples.field_name(suspect.role),
            len(suspect.rows),
            self._labels[output],
            mean_over_texts((after - before)[:, output]),
            100 * len(flips) / len(copies),
            sorted(flips, key=lambda each: sum(map(len, each.texts)))[:_EXAMPLES_SHOWN],
        )

    def _log_odds(self, logits: np.ndarray) -> np.ndarray:
        """Of each label against all the others."""
        odds = log_odds(logits, self._classifier.has_sigmoids)
        return np.hstack([odds, -odds]) if odds.shape[1] == 1 else odds


def _spellings(words: str, texts: Sequence[str]) -> list[str]:
    """A phrase as most of the texts write it, less the commas that would part a list."""
    finder = WordList([words])
    spans = [(text, *each.span_in(text)) for text in texts for each in finder.occurrences(text)]
    counts = Counter(" ".join(text[start:end].replace(",", " ").split()) for text, start, end in spans)
    spelling = max(counts, key=counts.__getitem__, default=words)
    # A space keeps a star that the texts have from standing for any beginning or ending.
    spelling = " ".join(filter(None, starred(spelling)))
    goes_on = sum(text[end : end + 1].isalnum() for text, _, end in spans) > len(spans) / 2
    if (
        goes_on
        and spelling.endswith(_OPEN_ENDS)
        and starred(f"{spelling}*")[2]
        and not LINK_START.fullmatch(spelling)
    ):
        return [f"{spelling}*"]
    # An acronym matches only in capitals, and the model may or may not tell those apart.
    return [spelling, spelling.lower()] if is_acronym(spelling) and len(counts) > 1 else [spelling]
