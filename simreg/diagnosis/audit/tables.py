"""The audit's findings as tables."""

from collections.abc import Iterator

from simreg.data.names import label_key
from simreg.diagnosis.audit.findings import Findings, Sighting
from simreg.diagnosis.audit.links import NamedShortcut
from simreg.diagnosis.audit.results import PRETRAINED, RANDOM, Score
from simreg.diagnosis.audit.verdict import seen_in_words
from simreg.support.tables import Table

_MODEL_KINDS = {PRETRAINED: ", pretrained Transformer", RANDOM: ", random Transformer"}


def tables_of(findings: Findings) -> Iterator[Table]:
    examples = findings.examples
    field = examples.field_name(findings.role)
    for label, rows in examples.label_counts().items():
        yield Table(
            f"Phrases in {field} that point to {label} ({rows / len(examples):.0%} of rows)",
            ["phrase", "LMI x 1000", "rows", "p", *(f"p in {name} (rows)" for name in findings.evals)],
            [
                [found.phrase, f"{found.lmi * 1000:.1f}", f"{found.count:,}", f"{found.p:.2f}"]
                + [_sighting(seen) for seen in found.eval.values()]
                for found in findings.phrases[label]
            ],
        )
    for name, shifts in findings.shifts.items():
        if shifts:
            yield Table(
                f"Phrases whose link to the label weakens or reverses in {name}",
                ["phrase", "label", "p (rows)", f"p in {name} (rows)", "link"],
                [
                    [
                        shift.phrase,
                        shift.label,
                        _sighting(Sighting(shift.count, shift.p)),
                        _sighting(Sighting(shift.eval_count, shift.eval_p)),
                        "reverses" if shift.reverses else "weakens",
                    ]
                    for shift in shifts
                ],
            )
    if findings.models:
        yield Table(
            "Balanced accuracy of a model that sees one thing only (and of guessing)",
            ["sees", "rows", "held out", *findings.evals],
            [
                [seen_in_words(findings, model) + _MODEL_KINDS.get(model, ""), f"{result.held_out.count:,}"]
                + [_score(score) for score in (result.held_out, *map(result.on_eval.get, findings.evals))]
                for model, result in findings.models.items()
            ],
        )
    if findings.named:
        yield _groups_table(findings.named)


def _groups_table(named: NamedShortcut) -> Table:
    found = named.as_json()
    evals = [
        {label_key(name): f"{count:,}" for name, count in each.items()} for each in found["eval"].values()
    ]
    return Table(
        "Groups of the named shortcut, with the label's share of the rows that have that attribute",
        ["group", "rows", "p", *(f"rows in {name}" for name in found["eval"])],
        [
            [
                name,
                f"{group['count']:,}",
                f"{group['p']:.3f}",
                *(each.get(label_key(name), "-") for each in evals),
            ]
            for name, group in found["groups"].items()
        ],
    )


def _sighting(seen: Sighting) -> str:
    return f"{'-' if seen.p is None else f'{seen.p:.2f}'} ({seen.count:,})"


def _score(score: Score | None) -> str:
    if score is None:
        return "-"
    if score.balanced is None:
        return f"accuracy {score.accuracy:.1%} ({score.majority:.1%})"
    return f"{score.balanced.value:.1%} ({score.balanced.guess:.1%})"
