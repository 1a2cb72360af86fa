"""What the findings mean, in plain words."""

import math

from simreg.audit.findings import Findings
from simreg.audit.results import OVERLAP, PRETRAINED, RANDOM, Score
from simreg.data.examples import ROLES, Role
from simreg.data.wording import count_of

# A shortcut must be both unlikely to be luck and large enough to matter.
STANDARD_ERRORS = 3
MIN_ERRORS_REMOVED = 0.05
STRONG_ERRORS_REMOVED = 0.2
# Under this many rows, a real shortcut of ten points can pass for luck.
FEW_ROWS = 250


def beats_majority(score: Score) -> bool:
    gain = score.accuracy - score.majority
    luck = math.sqrt(score.majority * (1 - score.majority) / score.count)
    return gain > STANDARD_ERRORS * luck and gain >= MIN_ERRORS_REMOVED * (1 - score.majority)


def sees(findings: Findings, model: str) -> str:
    """The part of a row that a model sees: "first", "second" or "overlap"."""
    return findings.role if model in (PRETRAINED, RANDOM) else model


def shortcuts(findings: Findings) -> list[str]:
    """The models that found one, the best for each part of the row, strongest first."""
    if len(findings.examples.fields) == 1:
        return []
    scores = {
        name: result.held_out for name, result in findings.models.items() if beats_majority(result.held_out)
    }
    best: dict[str, str] = {}
    for name in sorted(scores, key=lambda name: scores[name].majority - scores[name].accuracy):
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
    examples = findings.examples
    if not findings.models:
        return ["No model was trained, so there is no measure of how much these phrases give away."]
    if len(examples.fields) == 1:
        return [
            "These are single texts, so a model that reads the one field sees everything, and its score "
            "shows no shortcut. Read the phrases: any that should say nothing about its label is one."
        ]
    paragraphs = [_describe_shortcut(findings, model) for model in shortcuts(findings)]
    if not paragraphs:
        paragraphs.append(
            f"No shortcut found: neither {examples.fields[0]} alone, {examples.fields[1]} alone nor "
            "word overlap clearly beats always guessing the commonest label."
        )
        if (rows := min(findings.models[part].held_out.count for part in ("first", "second"))) < FEW_ROWS:
            paragraphs.append(f"With only {count_of(rows, 'row')}, a real shortcut could go unseen.")
    paragraphs += filter(None, (_warn_of_repeats(findings, role) for role in ROLES))
    if PRETRAINED in findings.models and RANDOM in findings.models:
        paragraphs.append(
            _compare_transformers(findings.models[PRETRAINED].held_out, findings.models[RANDOM].held_out)
        )
    return paragraphs


def _describe_shortcut(findings: Findings, model: str) -> str:
    result = findings.models[model]
    accuracy, majority = result.held_out.accuracy, result.held_out.majority
    strength = "Strong" if accuracy - majority >= STRONG_ERRORS_REMOVED * (1 - majority) else "Weak"
    sentences = [
        f"{strength} shortcut: {seen_in_words(findings, model)} alone predicts the label in {accuracy:.1%} "
        f"of held-out rows, where guessing the commonest label gets {majority:.1%}."
    ]
    if sees(findings, model) == findings.role and (clue := _clearest_phrases(findings)):
        sentences.append(clue)
    sets_by_outcome: dict[str, list[str]] = {}
    for name, score in findings.models[sees(findings, model)].on_eval.items():
        sets_by_outcome.setdefault(_outcome(score), []).append(name)
    sentences += [outcome.format(" and ".join(names)) for outcome, names in sets_by_outcome.items()]
    return " ".join(sentences)


def _warn_of_repeats(findings: Findings, role: Role) -> str:
    """Where most rows repeat a text, as with template hypotheses, a model can learn labels by heart."""
    repeats, held_out = findings.models[role].on_repeats, findings.models[role].held_out
    if repeats is None or repeats.count < held_out.count / 2 or not beats_majority(repeats):
        return ""
    return (
        f"Caution: in {repeats.count / held_out.count:.0%} of rows, {findings.examples.field_name(role)} "
        f"repeats an earlier text, and {repeats.accuracy:.0%} of those repeat its label too. The held-out "
        "score is for unseen texts; if the same ones occur in a test set, a model can score by memory."
    )


def _outcome(score: Score) -> str:
    if beats_majority(score):
        return "It also works on {}, so scores there reward it."
    if score.count < FEW_ROWS:
        return "There are too few rows in {} to tell whether it works there."
    return "It does not work on {}, so scores there do not reward it."


def _clearest_phrases(findings: Findings) -> str:
    label, top = max(findings.phrases.items(), key=lambda item: sum(found.lmi for found in item[1][:3]))
    quoted = ", ".join(f'"{found.phrase}"' for found in top[:3])
    return f"Look first at {quoted}, which point to {label}." if len(top) > 1 else ""


def _compare_transformers(pretrained: Score, random: Score) -> str:
    gain = pretrained.accuracy - random.accuracy
    luck = math.sqrt(
        sum(score.accuracy * (1 - score.accuracy) / score.count for score in (pretrained, random))
    )
    if beats_majority(random) and gain > STANDARD_ERRORS * luck:
        meaning = "Wording gives the label away, and pretraining adds to that, perhaps by world knowledge."
    elif beats_majority(random):
        meaning = "Pretraining adds nothing clear, so the cause is wording and not world knowledge."
    elif beats_majority(pretrained):
        meaning = "Only pretraining helps: world knowledge, or a model that needs more data to learn."
    else:
        meaning = "Neither clearly beats guessing."
    return (
        f"The Transformer gets {random.accuracy:.1%} from random weights and {pretrained.accuracy:.1%} "
        f"pretrained. {meaning}"
    )
