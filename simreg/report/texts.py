"""The parts of a report that quote the data: give-away phrases, fixed and broken rows, and edited copies."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from simreg.data.edits import Texts
from simreg.data.examples import ROLES, Examples
from simreg.data.logits import probabilities, spelt_answers
from simreg.diagnosis.audit.findings import GiveAway, eval_set, give_aways
from simreg.errors import InputError
from simreg.methods.contest.sets import Sets
from simreg.models.classifier import Classifier
from simreg.report.scores import Part, paired_outcomes
from simreg.report.study import Model, Study
from simreg.support.storage.layout import logits_file
from simreg.verdict.finding import OWN_GAPS
from simreg.verdict.gap import widest_pairs
from simreg.verdict.goal import Goal

_PHRASES_PER_LABEL = 6
_MOST_LABELS = 12
_EXAMPLES_SHOWN = 4
_LONGEST_TEXT = 500


@dataclass(frozen=True)
class Phrases:
    field: str
    count: int
    sets: list[str]
    # For the commonest labels: the label's fraction of the rows, and its phrases.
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


@dataclass(frozen=True)
class Flip:
    texts: list[str]
    before: str
    after: str


@dataclass(frozen=True)
class Copy:
    """With the baseline's and the model's probability of `label`."""

    texts: Texts
    label: str
    before: float
    after: float


def find_phrases(study: Study, most_rows: int | None) -> Phrases:
    data, train = study.data, study.data.train.sample(most_rows)
    if study.run.is_planted:
        role, length = ROLES[0], 1
    else:
        role, length = train.field_role(study.run.bias.get("field")), 2
    evals = {
        name: eval_set(train, examples) for name, examples in data.evals.items() if name not in data.forms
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
        answers, shown = run.answers(errs, examples), []
        for index in np.sort(np.random.default_rng(0).permutation(chosen)[:_EXAMPLES_SHOWN]):
            row = examples.table[int(index)]
            texts = {
                field: _shortened(row[role]) for role, field in zip(ROLES, examples.fields, strict=False)
            }
            shown.append(Example(row["row"], texts, row["label"], answers[index]))
        changed[kind] = Changed(len(chosen), shown)
    return changed


def changed_answers(study: Study) -> tuple[int, list[Flip]]:
    """How many of the texts that judge get another answer, and some of them at random. It needs no labels."""
    run, examples = study.run, study.data.development
    before, after = (
        spelt_answers(run.logits(stage, examples), run.labels, run.has_sigmoids)
        for stage in ("baseline", "main")
    )
    changed = [
        at for at in np.flatnonzero(_sets(study).rows(run.development, "judging")) if before[at] != after[at]
    ]
    drawn, texts = np.random.default_rng(0).permutation(changed)[: 3 * _EXAMPLES_SHOWN], [*examples.texts()]
    return len(changed), [Flip([*map(_shortened, texts[at])], before[at], after[at]) for at in sorted(drawn)]


def widest_copies(study: Study, may_run_models: bool) -> list[tuple[Copy, Copy]]:
    run, pairs = study.run, []

    def logits(stage: str, examples: Examples, places: np.ndarray | None = None) -> np.ndarray:
        if may_run_models and not logits_file(run.model(stage), examples.fingerprint).exists():
            return Classifier.open(str(run.model(stage)), examples, allow_code=study.allow_code).outputs(
                examples
            )
        return run.logits(stage, examples)

    models = [partial(logits, stage) for stage in ("baseline", "main")]
    for each in _sets(study).edited("judging", *models):
        if each.gap in OWN_GAPS:
            copies, texts = each.answered(models[0], models[1], run.has_sigmoids), [*each.examples.texts()]
            before, after = (probabilities(x, run.has_sigmoids) for x in (copies.before, copies.after))
            for text, output, *ends in widest_pairs(before, _EXAMPLES_SHOWN):
                low, high = (
                    Copy(
                        texts[text * each.copies_per_text + at],
                        run.labels[output],
                        before[text, at, output],
                        after[text, at, output],
                    )
                    for at in ends
                )
                pairs.append((high, low))
    return pairs


def _sets(study: Study) -> Sets:
    run = study.run
    return Sets(study.data, run.labels, Goal("closing", (run.curve or {}).get("max_loss")), run.has_sigmoids)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
