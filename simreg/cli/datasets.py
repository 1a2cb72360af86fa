"""The commands that need no trained model: audit, reweight, and the three steps of symmetric."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from simreg.cli.options import AsJson, Data, Overwrite, Quoting, Reading, finite, integers, words_from
from simreg.diagnosis.audit import PENALTY, PHRASES_PER_LABEL, SAMPLE_ROWS, SMALL_MODEL
from simreg.errors import InputError

Field = Annotated[
    str | None,
    Option(metavar="NAME", help="The text column to search.", show_default="the claim or hypothesis"),
]
Top = Annotated[int, Option(metavar="N", min=1, help="Phrases to show for each label.")]
Table = Annotated[str, Option("--output", "-o", metavar="FILE", help="A .csv, .tsv or .jsonl file.")]


def audit(
    data: Data,
    reading: Reading,
    # So that `simreg audit MODEL DATA` gets an answer.
    second: Annotated[str | None, Argument(hidden=True, metavar="")] = None,
    eval: Annotated[
        list[str] | None,
        Option(
            metavar="OTHER",
            help="Sets to try the same shortcuts on: paths, or mappings such as '{path: P, split: S}'.",
        ),
    ] = None,
    words: Annotated[
        str | None, Option(metavar="A,B", help="Name a shortcut by its words, or by a file of them.")
    ] = None,
    column: Annotated[
        str | None, Option(metavar="NAME", help="Name a shortcut by a column, such as a source.")
    ] = None,
    field: Field = None,
    ngrams: Annotated[
        str | None,
        Option(
            metavar="N,N",
            help="The lengths of the phrases to start from.",
            show_default="2 for pairs, else 1,2",
        ),
    ] = None,
    top: Top = 10,
    phrases_only: Annotated[bool, Option("--phrases-only", help="Train no model.")] = False,
    sample: Annotated[int, Option(metavar="N", min=10, help="The most rows for a model.")] = SAMPLE_ROWS,
    seed: Annotated[int, Option(min=0, help="Draws the sample and the folds.")] = 0,
    transformer: Annotated[
        Literal["pretrained", "random", "both"] | None,
        Option(help="Also train --model on the field alone, from these weights."),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            help=f"For --recipe, by default one that reads the data's language. "
            f"For --transformer, by default {SMALL_MODEL}."
        ),
    ] = None,
    lr: Annotated[
        float | None,
        Option(
            min=1e-12,
            callback=finite,
            help="Its learning rate.",
            show_default="2e-4 for the 2-layer BERT, else 2e-5",
        ),
    ] = None,
    recipe: Annotated[
        str | None, Option(metavar="FILE", help="Write a training recipe for the shortcut that is found.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Show a data set's shortcuts: give-away phrases, and what a model gets right without reading both texts.

    simreg audit fever/train.jsonl --eval fever/dev.jsonl fever/symmetric.jsonl --recipe fever.yaml

    simreg audit comments.csv --words she,her,wife --recipe comments.yaml
    """
    from simreg.data.writer import check_output

    if second or _is_model(data):
        paths = [data, second or "DATA"]
        classifier, rows = map(shlex.quote, reversed(paths) if _is_model(paths[1]) else paths)
        raise InputError(
            f"The audit reads one data set, and no model; other sets go after --eval. To see what a model "
            f"leans on, run: simreg scan {classifier} {rows}"
        )
    if phrases_only and (recipe or transformer):
        raise InputError("--phrases-only trains no model, so it cannot go with --recipe or --transformer.")
    if recipe:
        check_output(recipe, overwrite=overwrite, suffixes=(".yaml", ".yml"))

    from simreg.diagnosis.audit.api import EvalSetError, advise, find_shortcuts
    from simreg.support.tables import show

    try:
        found = find_shortcuts(
            reading.source(data),
            eval=[Reading().source(path) for path in eval or []],
            words=words_from(words),
            column=column,
            field=field,
            ngrams=None if ngrams is None else sorted(integers(ngrams, "--ngrams", 1)),
            top=top,
            phrases_only=phrases_only,
            sample=sample,
            seed=seed,
            model=model,
            lr=lr,
        )
    except EvalSetError as error:
        if "in a recipe" not in str(error):
            raise
        raise InputError(
            f"{error} Flags apply to the first data set only; for this one, write the recipe's keys "
            "as --eval '{path: FILE, KEY: VALUE}'."
        ) from None
    except InputError as error:
        if Path(data).exists() or data.count("/") > 1 or Path(data).suffix:
            raise
        raise InputError(f"{error} If it is a model, run: simreg scan {shlex.quote(data)} DATA") from None
    if transformer:
        from simreg.diagnosis.audit.partial_input import with_transformers

        found = with_transformers(found, transformer, model, lr, sample, seed)
    advice = advise(found, recipe)
    if as_json:
        findings = found.to_dict()
        print(json.dumps(findings | {"verdict": "\n".join([findings["verdict"], *advice])}))
    else:
        show(*str(found).split("\n"), *advice)


def reweight(
    data: Data,
    reading: Reading,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Write the rows with their weights.")
    ] = None,
    overwrite: Overwrite = False,
    field: Field = None,
    ngrams: Annotated[str, Option(metavar="N,N", help="The lengths of the phrases, in words.")] = "2",
    top: Top = 20,
    phrases: Annotated[
        int, Option(metavar="N", min=1, help="Phrases to balance for each label.")
    ] = PHRASES_PER_LABEL,
    penalty: Annotated[float, Option(help="Higher keeps the weights nearer 1.")] = PENALTY,
    as_json: AsJson = False,
) -> None:
    """Learn a weight for each row, so that give-away phrases no longer point to one label.

    simreg reweight fever/train.jsonl --output fever/weighted.jsonl
    """
    from simreg.data.columns import self_explaining
    from simreg.data.reader import read_and_describe
    from simreg.data.writer import check_output, write_table
    from simreg.diagnosis.audit.reweight import balance_report, learn_weights
    from simreg.support.tables import print_table, show

    source, lengths = reading.source(data), sorted(integers(ngrams, "--ngrams", 1))
    if output:
        check_output(output, overwrite=overwrite, reading=source.path)
    examples = read_and_describe(source, default_split="train")
    reweighting = learn_weights(examples, field=field, ngrams=lengths, phrases=phrases, penalty=penalty)
    if output:
        texts = dict(zip(self_explaining(examples.fields), examples.roles, strict=True))
        names = {"row": "row", **texts, **{name: name for name in ("label", *examples.groups)}}
        columns = {name: examples.column(own).to_pylist() for name, own in names.items()}
        write_table(
            output,
            columns | {"weight": (reweighting.base * reweighting.factors).tolist()},
            overwrite=overwrite,
        )
    report = balance_report(examples, reweighting, top)
    if as_json:
        return print(json.dumps(report))
    for label, found in report["phrases"].items():
        share = report["shares"][label]
        print_table(
            f"p({label} | phrase); the label's share goes from {share['before']:.2f} to {share['after']:.2f}",
            ["phrase", "rows", "before", "after"],
            (
                [row["phrase"], f"{row['count']:,}", f"{row['before']:.2f}", f"{row['after']:.2f}"]
                for row in found
            ),
        )
    show(
        "For these phrases, the likeliest label's p exceeds its share on average by "
        f"{report['excess']['before']:.3f} before and {report['excess']['after']:.3f} after.",
        f"The largest weight is {report['max_weight']:.1f}, and the {report['count']:,} rows "
        f"are worth {report['effective_count']:,.0f} of equal weight.",
        f"Wrote {output}." if output else "To save the rows with their weights, add --output FILE.",
    )


def export(
    data: Data,
    reading: Reading,
    output: Table,
    overwrite: Overwrite = False,
    rows: Annotated[int, Option(metavar="N", min=1, help="Rows to draw.")] = 200,
    seed: Annotated[int, Option(min=0, help="Draws the rows.")] = 0,
    opposites: Annotated[
        str | None, Option(metavar="A,B", help="The two labels that are opposites, if there are more.")
    ] = None,
) -> None:
    """Write a sheet in which a person adds the opposite claim and evidence to each row.

    simreg symmetric export fever/dev.jsonl --output sheet.csv --rows 200
    """
    from simreg.data.reader import read_and_describe
    from simreg.data.writer import check_output, write_table
    from simreg.diagnosis.audit.symmetry import blank_sheet, opposite_labels, require_pairs
    from simreg.support.console import say
    from simreg.support.wording import count_of, printable

    source = reading.source(data)
    check_output(output, overwrite=overwrite, reading=source.path)
    examples = read_and_describe(source)
    require_pairs(examples)
    labels = opposite_labels(examples, opposites.split(",") if opposites else None)
    for label, count in examples.label_counts().items():
        if label not in labels:
            say(f"  not drawn from: {count_of(count, 'row')} of {printable(label)}, which has no opposite")
    sheet = blank_sheet(examples, labels, rows, seed)
    write_table(output, sheet, overwrite=overwrite)
    print(
        f"Wrote {count_of(len(sheet['row']), 'row')} to {output}. In each row, write:\n"
        "  opposite_claim     a claim on which the old evidence gives the opposite verdict\n"
        "  opposite_evidence  evidence that turns the verdict round on both the old claim and the new\n"
        f"Then run: simreg symmetric build {shlex.quote(output)} --output symmetric.jsonl"
    )


def build(
    sheet: Annotated[str, Argument(help="The filled sheet.", show_default=False)],
    output: Table,
    overwrite: Overwrite = False,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The encoding of the sheet.", show_default="UTF-8")
    ] = None,
    quoting: Annotated[Quoting, Option(help="Whether quotes enclose cells, or are text.")] = None,
) -> None:
    """Cross each filled row of a sheet into four labelled pairs.

    simreg symmetric build sheet.csv --output symmetric.jsonl
    """
    from simreg.data.writer import check_output, write_table
    from simreg.diagnosis.audit.symmetry import crossed_pairs
    from simreg.support.console import say
    from simreg.support.wording import count_of, printable

    source = Reading(encoding=encoding, quoting=quoting).source(sheet)
    check_output(output, overwrite=overwrite, reading=source.path)
    pairs, notes = crossed_pairs(source)
    for note in notes:
        say(printable(f"{source.path}: {note}"))
    write_table(output, pairs, overwrite=overwrite)
    count = len(pairs["label"])
    print(f"Wrote {count_of(count, 'pair')}, from {count_of(count // 4, 'filled row')}, to {output}.")


def check(data: Data, reading: Reading, as_json: AsJson = False) -> None:
    """Check that every text of a set occurs equally often with every label.

    simreg symmetric check symmetric.jsonl
    """
    from simreg.data.reader import read_and_describe
    from simreg.diagnosis.audit.symmetry import check_symmetry
    from simreg.support.tables import print_table, show
    from simreg.support.wording import count_of, listing

    report = check_symmetry(read_and_describe(reading.source(data)))
    if as_json:
        return print(json.dumps(report))
    print_table(
        "Texts that do not occur equally often with every label",
        ["field", "texts", "unbalanced", "ceiling", "first at rows"],
        (
            [
                name,
                f"{each['texts']:,}",
                f"{each['unbalanced']:,}",
                f"{each['ceiling']:.1%}",
                listing(each["first_rows"]),
            ]
            for name, each in report["fields"].items()
        ),
    )
    conflicts, chance = report["conflicts"], f"chance ({report['chance']:.1%})"
    if conflicts["pairs"]:
        pairs, rows = count_of(conflicts["pairs"], "pair"), listing(conflicts["first_rows"])
        show(f"More than one label is given to {pairs}, first at rows {rows}.")
    if report["symmetric"]:
        show(f"Symmetric: no model that sees one field alone can beat {chance}.")
    else:
        show(
            "Not symmetric. The ceiling is the best that a model could score from that field alone; "
            f"in a symmetric set it is {chance}."
        )


def _is_model(path: str) -> bool:
    folder = Path(path).expanduser()
    return any((folder / name).is_file() for name in ("config.json", "adapter_config.json", "run.json"))
