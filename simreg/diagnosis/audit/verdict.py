"""What the findings mean, in plain words."""

import math
from collections.abc import Iterable

import numpy as np
from scipy.stats import chi2_contingency

from simreg.data.examples import ROLES, Role
from simreg.data.groups import SWAP_THEM
from simreg.data.scoring import TINY_GROUP
from simreg.diagnosis.audit.findings import Findings
from simreg.diagnosis.audit.links import NamedShortcut
from simreg.diagnosis.audit.results import OVERLAP, PRETRAINED, RANDOM, STANDARD_ERRORS, Margin, Score
from simreg.support.wording import count_of, excerpt, listing

STRONG_ERRORS_REMOVED = 0.2
# Under this many rows, or half as many of one class, a real shortcut of ten points can pass for luck.
FEW_ROWS = 250
MIN_COVERAGE = 0.6
_FEW_ROWS_OF_A_WORD = 10
# As unlikely by chance as three standard errors.
_CLEAR_P_VALUE = 0.0027


def sees(findings: Findings, model: str) -> str:
    """The part of a row that a model sees: "first", "second" or "overlap"."""
    return findings.role if model in (PRETRAINED, RANDOM) else model


def shortcuts(findings: Findings) -> list[str]:
    """The models that found one, the best for each part of the row, strongest first."""
    if len(findings.examples.fields) == 1:
        return []
    margins = {name: result.held_out.margin for name, result in findings.models.items()}
    best: dict[str, str] = {}
    for name in sorted(margins, key=lambda name: -margins[name].errors_removed):
        if margins[name].is_clear:
            best.setdefault(sees(findings, name), name)
    return list(best.values())


def seen_in_words(findings: Findings, model: str) -> str:
    part = sees(findings, model)
    return (
        "word overlap"
        if part == OVERLAP
        else findings.examples.field_name(findings.examples.field_role(part))
    )


def verdict(findings: Findings) -> list[str]:
    """One paragraph for each conclusion."""
    paragraphs = _describe_named(findings.named) if findings.named else []
    if not findings.models:
        paragraphs.append("No model was trained, so there is no measure of how much these phrases give away.")
    elif len(findings.examples.fields) == 1:
        paragraphs.append(_describe_single_texts(findings))
    else:
        paragraphs += [_describe_shortcut(findings, model) for model in shortcuts(findings)]
        paragraphs += [] if shortcuts(findings) else _describe_no_shortcut(findings)
        paragraphs += [_warn_of_repeats(findings, role) for role in ROLES]
    paragraphs += [*_describe_shifts(findings), *_describe_leaks(findings), *_warn_of_blind_spots(findings)]
    if PRETRAINED in findings.models and RANDOM in findings.models:
        paragraphs.append(
            _compare_transformers(findings.models[PRETRAINED].held_out, findings.models[RANDOM].held_out)
        )
    return list(filter(None, paragraphs))


def _describe_named(named: NamedShortcut) -> list[str]:
    groups, table = named.groups, named.table
    subject = f"The column '{groups.column}'" if groups.column else "Holding one of the words"
    shares = table / table.sum(axis=0)
    # With two labels both spread alike, and the rarer one is the one that users ask about.
    label = np.argmax(np.ptp(shares, axis=1) / np.sqrt(table.sum(axis=1)))
    high, low = shares[label].argmax(), shares[label].argmin()
    if chi2_contingency(table, correction=False).pvalue < _CLEAR_P_VALUE:
        link = (
            f"{subject} is linked to the label: {shares[label, high]:.1%} of rows are "
            f"{groups.label_names[label]} ({groups.attribute_names[high]}), against {shares[label, low]:.1%} "
            f"({groups.attribute_names[low]}). A model can lean on that."
        )
    else:
        link = f"{subject} has no clear link to the label, so training against it may change little."
    paragraphs = [link]
    absent = [word for word, rows in named.word_rows.items() if not rows]
    if absent:
        paragraphs.append(f"These words match no training row: {listing(absent)}.")
    if 2 * len(rare := [word for word, rows in named.word_rows.items() if rows < _FEW_ROWS_OF_A_WORD]) > len(
        named.word_rows
    ):
        paragraphs.append(
            f"{len(rare):,} of the {count_of(len(named.word_rows), 'word')} stand in under "
            f"{_FEW_ROWS_OF_A_WORD} rows, too few to learn from. {SWAP_THEM}"
        )
    for name, each in {"the training set": groups, **named.eval_groups}.items():
        if each.counts[smallest := each.counts.argmin()] < TINY_GROUP:
            paragraphs.append(
                f"Caution: in {name}, the group '{each.names[smallest]}' has "
                f"{count_of(each.counts[smallest], 'row')}, too few for a steady score."
            )
    return paragraphs


def _describe_single_texts(findings: Findings) -> str:
    result = findings.models["first"]
    sentences = [
        f"These are single texts. A model of their words gets {_against_guess(result.held_out.margin)}, "
        "but the audit cannot know which words are the task itself."
    ]
    for name, score in result.on_eval.items():
        here, there = result.held_out.balanced, score.balanced
        if (
            here
            and there
            and here.value - there.value
            > STANDARD_ERRORS * math.hypot(here.standard_error, there.standard_error)
        ):
            sentences.append(f"On {name} it falls to {there.value:.1%}, so some of them mislead there.")
    if not findings.named:
        sentences.append("Read the phrases: any that should say nothing about its label is a shortcut.")
    return " ".join(sentences)


def _describe_shortcut(findings: Findings, model: str) -> str:
    margin = findings.models[model].held_out.margin
    strength = "Strong" if margin.errors_removed >= STRONG_ERRORS_REMOVED else "Weak"
    sentences = [
        f"{strength} shortcut: {seen_in_words(findings, model)} alone gets {_against_guess(margin)}."
    ]
    if sees(findings, model) == findings.role and (clue := _clearest_phrases(findings)):
        sentences.append(clue)
    sets_by_outcome: dict[str, list[str]] = {}
    for name, score in findings.models[sees(findings, model)].on_eval.items():
        sets_by_outcome.setdefault(_outcome(score), []).append(name)
    sentences += [outcome.format(" and ".join(names)) for outcome, names in sets_by_outcome.items()]
    return " ".join(sentences)


def _against_guess(margin: Margin) -> str:
    return f"{margin.value:.1%} {margin.measure} on held-out rows, where guessing gets {margin.guess:.1%}"


def _describe_no_shortcut(findings: Findings) -> list[str]:
    examples = findings.examples
    opening = "Inconclusive" if any(_warn_of_blind_spots(findings)) else "No shortcut found"
    paragraphs = [
        f"{opening}: neither {examples.fields[0]} alone, {examples.fields[1]} alone nor word overlap clearly "
        "beats guessing. These models do not see letter case, or what words mean."
    ]
    rows = min(findings.models[role].held_out.count for role in ROLES)
    count, label = min((count, label) for label, count in examples.label_counts().items() if count)
    if rows < FEW_ROWS:
        paragraphs.append(f"With only {count_of(rows, 'row')}, a real shortcut could go unseen.")
    elif (sampled := math.ceil(count * rows / len(examples))) < FEW_ROWS / 2:
        paragraphs.append(f"With only {count_of(sampled, 'row')} of {label}, a shortcut could go unseen.")
    return paragraphs


def _describe_shifts(findings: Findings) -> list[str]:
    return [
        f"In {name}, the link to the label weakens or reverses most for "
        f"{_quoted(shift.phrase for shift in found[:3])}. A model that leans on these fails there."
        for name, found in findings.shifts.items()
        if found
    ]


def _describe_leaks(findings: Findings) -> list[str]:
    paragraphs = [
        f"Caution: {name} shares {count:,} of its {len(findings.evals[name].examples):,} rows with the "
        "training set. A model can get shared rows right by memory."
        for name, count in findings.shared_rows.items()
        if count
    ]
    if findings.columns:
        scores = [f"{excerpt(name)} ({score.margin.value:.1%})" for name, score in findings.columns.items()]
        paragraphs.append(
            f"These columns predict the label: {', '.join(scores)}. One that was derived from the label is "
            "harmless. One that the text gives away, such as its source, is a shortcut."
        )
    return paragraphs


def _warn_of_blind_spots(findings: Findings) -> list[str]:
    paragraphs = [
        f"Caution: only {result.coverage:.0%} of the characters of {seen_in_words(findings, model)} stand in "
        "words that recur, so its model and phrases see little of it. Add rows or, if the text has no "
        "spaces, part its words with them."
        for model, result in findings.models.items()
        if result.coverage is not None and result.coverage < MIN_COVERAGE
    ]
    if OVERLAP in findings.models and findings.unspaced:
        paragraphs.append(
            "Caution: this script has no spaces, so overlap is counted in characters, which can miss an "
            "overlap of words."
        )
    return paragraphs


def _warn_of_repeats(findings: Findings, role: Role) -> str:
    """Where most rows repeat a text, as with template hypotheses, a model can learn labels by heart."""
    repeats, held_out = findings.models[role].on_repeats, findings.models[role].held_out
    if repeats is None or repeats.count < held_out.count / 2 or not repeats.margin.is_clear:
        return ""
    return (
        f"Caution: in {repeats.count / held_out.count:.0%} of rows, {findings.examples.field_name(role)} "
        f"repeats an earlier text, and {repeats.accuracy:.0%} of those repeat its label too. The held-out "
        "score is for unseen texts; if the same ones occur in a test set, a model can score by memory."
    )


def _outcome(score: Score) -> str:
    if score.margin.is_clear:
        return "It also works on {}, so scores there reward it."
    if score.count < FEW_ROWS:
        return "There are too few rows in {} to tell whether it works there."
    return "It does not work on {}, so scores there do not reward it."


def _clearest_phrases(findings: Findings) -> str:
    label, top = max(findings.phrases.items(), key=lambda item: sum(found.lmi for found in item[1][:3]))
    quoted = _quoted(found.phrase for found in top[:3])
    return f"Look first at {quoted}, which point to {label}." if len(top) > 1 else ""


def _quoted(phrases: Iterable[str]) -> str:
    return ", ".join(f'"{phrase}"' for phrase in phrases)


def _compare_transformers(pretrained: Score, random: Score) -> str:
    gain = pretrained.accuracy - random.accuracy
    standard_error = math.sqrt(
        sum(score.accuracy * (1 - score.accuracy) / score.count for score in (pretrained, random))
    )
    if random.margin.is_clear and gain > STANDARD_ERRORS * standard_error:
        meaning = "Wording gives the label away, and pretraining adds to that, perhaps by world knowledge."
    elif random.margin.is_clear:
        meaning = "Pretraining adds nothing clear, so the cause is wording and not world knowledge."
    elif pretrained.margin.is_clear:
        meaning = "Only pretraining helps: world knowledge, or a model that needs more data to learn."
    else:
        meaning = "Neither clearly beats guessing."
    return (
        f"The Transformer gets {random.accuracy:.1%} from random weights and {pretrained.accuracy:.1%} "
        f"pretrained. {meaning}"
    )
