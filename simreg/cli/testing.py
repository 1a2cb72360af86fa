"""The commands that run a saved classifier: scan, swap, evaluate and predict."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from simreg.cli.options import (
    AllowCode,
    AsJson,
    Data,
    FailOn,
    Ignore,
    MaxLoss,
    Model,
    Overwrite,
    Reading,
    Reduce,
    Texts,
    finite,
    phrases_from,
    words_from,
)
from simreg.errors import InputError

Page = Annotated[str | None, Option("--output", "-o", metavar="PAGE", help="Also write an .html page.")]


def scan(
    model: Model,
    texts: Texts,
    reading: Reading,
    top: Annotated[int, Option(metavar="N", min=1, help="How many phrases to list.")] = 20,
    as_json: AsJson = False,
    output: Page = None,
    overwrite: Overwrite = False,
    allow_code: AllowCode = False,
) -> None:
    """List the phrases that a classifier leans on. It needs no labels.

    simreg scan models/tickets tickets.csv --output scan.html
    """
    page = _checked_page(output, overwrite)

    from simreg.api import scanning

    _give(scanning.scan(model, reading.source(texts), top=top, allow_code=allow_code), page, as_json)


def swap(
    model: Model,
    texts: Texts,
    reading: Reading,
    words: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="A word, a phrase or a set such as 'he, him, his' on each line; or the words, as A,B.",
        ),
    ] = None,
    ignore: Ignore = None,
    max_gap: Annotated[
        float | None,
        Option(
            metavar="POINTS",
            min=0,
            callback=finite,
            help="Exit with 1 if any phrase, or any two words, make a wider gap.",
        ),
    ] = None,
    sample: Annotated[
        int | None,
        Option(
            metavar="N", min=1, help="The most texts to edit.", show_default="100, or fewer if they are long"
        ),
    ] = None,
    as_json: AsJson = False,
    output: Page = None,
    overwrite: Overwrite = False,
    allow_code: AllowCode = False,
) -> int:
    """Test whether words that should not matter change a classifier's answers. It needs no labels.

    Without a list, it tests those that the model was mended for.

    simreg swap models/sentiment sentences.txt --words India,Iraq --output swap.html

    simreg swap models/tickets tickets.csv --ignore 'sent from my phone'

    simreg swap runs/tickets-mended/model tickets.csv --max-gap 2
    """
    page = _checked_page(output, overwrite)

    from simreg.api import scanning

    source, phrases = reading.source(texts), phrases_from(ignore)
    found = scanning.swap(
        model, source, words_from(words), ignore=phrases, sample=sample, allow_code=allow_code
    )
    _give(found, page, as_json)
    failure = None if max_gap is None else found.failure(max_gap)
    if failure:
        print(f"failed: {failure}", file=sys.stderr)
    return 1 if failure else 0


def evaluate(
    model: Model,
    data: Data,
    reading: Reading,
    against: Annotated[
        str | None,
        Option(
            metavar="CURRENT", help="The model that it would replace. DATA may then lack some or all labels."
        ),
    ] = None,
    to_label: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="A sheet to label the rows on which the two disagree. Its labels are read, and rows added.",
        ),
    ] = None,
    words: Annotated[
        str | None, Option(metavar="A,B", help="Score the groups with and without these.")
    ] = None,
    field: Annotated[
        str | None,
        Option(metavar="NAME", help="The text of a pair to look for them in.", show_default="both"),
    ] = None,
    column: Annotated[
        list[str] | None, Option(metavar="NAME", help="Score the groups of this column's values.")
    ] = None,
    metric: Annotated[
        Literal["accuracy", "balanced_accuracy", "macro_f1", "worst_group"] | None,
        Option(
            help="What it should gain in.", show_default="worst_group where there are groups, else accuracy"
        ),
    ] = None,
    reduce: Reduce = None,
    positive: Annotated[
        str | None,
        Option(metavar="NAME", help="The flagged class.", show_default="one that is clearly the rarer"),
    ] = None,
    max_loss: MaxLoss = None,
    balanced: Annotated[bool, Option("--balanced", help="Count the cost in balanced accuracy.")] = False,
    fail_on: FailOn = None,
    as_json: AsJson = False,
    allow_code: AllowCode = False,
) -> int:
    """Score a classifier on a labelled data set, or judge it against another.

    simreg evaluate runs/mnli/model hans.csv --labels entailment,non-entailment --json

    simreg evaluate models/new test.csv --against models/current --words she,her --fail-on hurt

    simreg evaluate models/new texts.csv --against models/current --to-label disputed.csv
    """
    for flag, value in {"--fail-on": fail_on, "--to-label": to_label, "--reduce": reduce}.items():
        if value and not against:
            raise InputError(f"{flag} needs a verdict. Name the model to compare with, in --against.")
    if (reduce and metric) or (positive and not reduce):
        raise InputError("--reduce takes the place of --metric, and --positive goes with it.")

    from simreg.api import evaluation
    from simreg.cli import results
    from simreg.data.writer import check_output
    from simreg.verdict.goal import USUAL_MAX_LOSS
    from simreg.verdict.sentences import to_json

    source = reading.source(data)
    scores, verdict = evaluation.evaluate(
        model,
        source,
        against,
        words=words_from(words),
        field=field,
        columns=column or (),
        metric=reduce or metric,
        positive=positive,
        max_loss=USUAL_MAX_LOSS if max_loss is None else max_loss,
        is_balanced=balanced,
        to_label=check_output(to_label, overwrite=True, reading=source.path) if to_label else None,
        allow_code=allow_code,
    )
    metrics = {stage: {source.path: each} for stage, each in scores.items()}
    if as_json:
        print(
            json.dumps(
                scores["main"] | ({"baseline": scores["baseline"]} | to_json(verdict) if verdict else {})
            )
        )
    elif verdict:
        results.print_metrics(metrics, "accuracy" if reduce else verdict.finding.metric)
        results.print_verdict(verdict)
    else:
        results.print_scores(source.path, scores["main"])
        results.print_groups(metrics)
    return results.gate_status(verdict, fail_on)


def predict(
    model: Model,
    data: Texts,
    reading: Reading,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help=".jsonl, .csv or .tsv.")
    ] = "predictions.jsonl",
    overwrite: Overwrite = False,
    allow_code: AllowCode = False,
) -> None:
    """Write a data set again, labelled or not, with a classifier's predictions added.

    simreg predict runs/mnli/model test.tsv --output predictions.csv
    """
    from simreg.data.writer import check_output, write_table

    source = reading.source(data)
    check_output(output, overwrite=overwrite, reading=source.path)

    from simreg.models.classifier import predictions

    table = predictions(model, source, allow_code)
    write_table(output, table, overwrite=overwrite)
    print(f"Wrote {len(table):,} predictions to {output}")


def _checked_page(output: str | None, overwrite: bool) -> Path | None:
    from simreg.data.writer import check_output

    return check_output(output, overwrite=overwrite, suffixes=(".html",)) if output else None


def _give(found: Any, page: Path | None, as_json: bool) -> None:
    from simreg.support.storage.files import replacing
    from simreg.support.tables import show

    if page:
        with replacing(page) as file:
            file.write(found.to_html())
        print(f"Wrote {page}", file=sys.stderr)
    if as_json:
        print(json.dumps(found.to_dict()))
    else:
        show(*str(found).split("\n"))
