"""The parts of a report that quote the data: give-away phrases, and examples that were fixed and broken."""

from dataclasses import dataclass

import numpy as np

from simreg.audit.findings import GiveAway, eval_set, give_aways
from simreg.data.examples import ROLES
from simreg.errors import InputError
from simreg.report.scores import Part, paired_outcomes
from simreg.report.study import Model, Study

_PHRASES_PER_LABEL = 6
_MOST_LABELS = 12
_EXAMPLES_SHOWN = 4
_LONGEST_TEXT = 500


@dataclass(frozen=True)
class Phrases:
    field: str
    count: int
    sets: list[str]
    # For the commonest labels: the label's share of the rows, and its phrases.
    labels: dict[str, tuple[float, list[GiveAway]]]


@dataclass(frozen=True)
class Example:
    # Its line or record in the file.
    row: int
    texts: dict[str, str]
    label: str
    # The answer of whichever model is wrong.
    mistake: str


@dataclass(frozen=True)
class Changed:
    count: int
    shown: list[Example]


def find_phrases(study: Study, most_rows: int | None) -> Phrases:
    data, train = study.data, study.data.train.sample(most_rows)
    if study.run.is_planted:
        role, length = ROLES[0], 1
    else:
        role, length = train.field_role(study.run.bias.get("field")), 2
    evals = {
        name: eval_set(train, examples)
        for name, examples in data.evals.items()
        if name not in data.counterparts
    }
    found, counts = give_aways(train, role, [length], _PHRASES_PER_LABEL, evals), train.label_counts()
    commonest = sorted(counts, key=lambda label: -counts[label])[:_MOST_LABELS]
    labels = {label: (counts[label] / len(train), found[label]) for label in counts if label in commonest}
    return Phrases(train.field_name(role), len(train), list(evals), labels)


def changed_examples(study: Study, main: Model, part: Part) -> dict[str, Changed]:
    """Drawn at random: the most confident changes would be the least typical."""
    run = main.run
    if "baseline" not in run.metrics:
        raise InputError(f"{run.folder} has no baseline to compare with.")
    rows, before, after = paired_outcomes(study, run, part)
    examples, changed = study.data.evals[part.set], {}
    for kind, chosen, errs in (
        ("fixed", rows[after & ~before], "baseline"),
        ("broken", rows[before & ~after], "main"),
    ):
        answers, shown = run.logits(errs, study.data, part.set).argmax(axis=1), []
        for index in np.sort(np.random.default_rng(0).permutation(chosen)[:_EXAMPLES_SHOWN]):
            row = examples.table[int(index)]
            texts = {
                field: _shortened(row[role]) for role, field in zip(ROLES, examples.fields, strict=False)
            }
            shown.append(Example(row["row"], texts, row["label"], run.labels[answers[index]]))
        changed[kind] = Changed(len(chosen), shown)
    return changed


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
