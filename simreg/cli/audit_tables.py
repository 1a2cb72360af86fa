"""The audit's findings, for people."""

from collections.abc import Sequence

from simreg.audit.findings import Findings, Sighting
from simreg.audit.results import PRETRAINED, RANDOM, Score
from simreg.audit.verdict import seen_in_words
from simreg.cli.plain_tables import print_table, show

_MODEL_KINDS = {PRETRAINED: ", pretrained Transformer", RANDOM: ", random Transformer"}


def print_findings(findings: Findings, verdict: Sequence[str]) -> None:
    examples = findings.examples
    field = examples.field_name(findings.role)
    for label, rows in examples.label_counts().items():
        print_table(
            f"Phrases in {field} that point to {label} ({rows / len(examples):.0%} of rows)",
            ["phrase", "LMI x 1000", "rows", "p", *(f"p in {name} (rows)" for name in findings.evals)],
            (
                [found.phrase, f"{found.lmi * 1000:.1f}", f"{found.count:,}", f"{found.p:.2f}"]
                + [_sighting(seen) for seen in found.eval.values()]
                for found in findings.phrases[label]
            ),
        )
    if findings.models:
        print_table(
            "Accuracy of a model that sees one thing only (and of the majority class)",
            ["sees", "rows", "held out", *findings.evals],
            (
                [seen_in_words(findings, model) + _MODEL_KINDS.get(model, ""), f"{result.held_out.count:,}"]
                + [_score(score) for score in (result.held_out, *map(result.on_eval.get, findings.evals))]
                for model, result in findings.models.items()
            ),
        )
    show("Verdict", "bold")
    for paragraph in verdict:
        show(paragraph)


def _sighting(seen: Sighting) -> str:
    return f"{'-' if seen.p is None else f'{seen.p:.2f}'} ({seen.count:,})"


def _score(score: Score | None) -> str:
    return f"{score.accuracy:.1%} ({score.majority:.1%})" if score else "-"
