"""The commands that look into trained models: report, probe, recover and heatmap."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from enum import StrEnum
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Annotated, Literal

from typer import Argument, Option

from simreg.cli.options import AllowCode, AsJson, Overwrite, Reading, Texts, integers, words_from
from simreg.errors import InputError

Property = StrEnum("Property", ["overlap", "subsequence", "negation", "synthetic"])
Properties = Annotated[
    list[Property] | None, Option("--property", help="What to probe for. May be repeated.")
]
Models = Annotated[
    list[str],
    Argument(
        help="Classifiers' folders or Hub names. A run stands for its baseline and its main model.",
        show_default=False,
    ),
]
Plot = Annotated[str | None, Option(metavar="FILE", help="Also draw it, as .png or .pdf.")]


def report(
    runs: Annotated[list[str], Argument(help="Folders of runs or of comparisons.", show_default=False)],
    output: Annotated[
        str | None,
        Option(
            "--output", "-o", metavar="FILE", show_default="report.html, which for one run replaces its own"
        ),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Run no model: no heat-maps, probes or recovery.")] = False,
    challenge: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The evaluation set for figures and examples.", show_default="the hardest"
        ),
    ] = None,
    properties: Properties = None,
    plots: Annotated[Path | None, Option(metavar="FOLDER", help="Also save each figure there.")] = None,
    format: Annotated[Literal["png", "pdf"], Option(help="For --plots.")] = "png",
    overwrite: Overwrite = False,
    allow_code: AllowCode = False,
) -> None:
    """Write one HTML page that tells what a run gained, at what cost, and whether the bias is gone.

    simreg report runs/fever runs/fever-poe --output fever.html --challenge symmetric
    """
    from simreg.cli.results import print_verdict
    from simreg.data.writer import check_output
    from simreg.report.chapter import chapters_of
    from simreg.report.page import save_plots, write_page
    from simreg.runs.folder import writing_report
    from simreg.support.storage.layout import REPORT_FILE
    from simreg.support.tables import show

    home = Path(runs[0]).expanduser() if output is None and len(runs) == 1 else None
    name = home / REPORT_FILE if home else output or REPORT_FILE
    page = check_output(name, overwrite=overwrite or bool(home), suffixes=(".html", ".htm"))
    plots = plots and plots.expanduser()
    if plots and plots.is_file():
        raise InputError(f"--plots: {plots} is a file, not a folder.")
    if plots and any(plots.glob(f"*-[0-9]*.{format}")) and not overwrite:
        raise InputError(f"{plots} holds figures already. Choose another folder, or pass --overwrite.")
    chapters = chapters_of(runs, challenge, quick, [*map(str, properties or [])], allow_code)
    with writing_report(home) if home else nullcontext(page) as draft:
        write_page(chapters, draft)
    for chapter in chapters:
        if chapter.answer.verdict:
            print_verdict(chapter.answer.verdict)
        else:
            show(chapter.answer.headline)
        show(*chapter.verdicts)
    show(f"Wrote {page}")
    if plots:
        show(f"Wrote {save_plots(chapters, plots, format)} figures to {plots}")


def probe(
    models: Models,
    data: Texts,
    reading: Reading,
    properties: Properties = None,
    column: Annotated[
        list[str] | None, Option(metavar="NAME", help="Look for this column. May be repeated.")
    ] = None,
    words: Annotated[
        str | None, Option(metavar="A,B", help="Look for any of these words, or those of this file.")
    ] = None,
    layers: Annotated[
        str | None, Option(metavar="1,2", help="0 is the embeddings and -1 the top.", show_default="all")
    ] = None,
    tokens: Annotated[Literal["cls", "mean"], Option(help="The row for an example.")] = "cls",
    rows: Annotated[int, Option(metavar="N", min=100, help="The most in a set.")] = 2000,
    seeds: Annotated[str, Option(metavar="0,1", help="Orders of the rows.")] = "0,1,2,3,4",
    shuffle: Annotated[
        bool, Option("--shuffle", help="A control: shuffle the property among the rows.")
    ] = False,
    as_json: AsJson = False,
    plot: Plot = None,
    overwrite: Overwrite = False,
    allow_code: AllowCode = False,
) -> None:
    """Measure how easily a shortcut can be read from each layer of a model.

    simreg probe runs/fever/model runs/poe/model fever/train.jsonl --property negation --plot probe.pdf

    simreg probe runs/mnli/model hans.jsonl --column heuristic --layers=-1 --json
    """
    picture, orders = _checked_plot(plot, overwrite), integers(seeds, "--seeds", 0)
    chosen = None if layers is None else integers(layers, "--layers")

    from simreg.diagnosis.analysis.figures import plot_compression
    from simreg.diagnosis.analysis.probe import probe_models
    from simreg.diagnosis.analysis.properties import read_probe_sets
    from simreg.runs.finished import models_in
    from simreg.support.plots import colours_of, save_figure
    from simreg.support.tables import print_table

    paths, columns = models_in(models), column or []
    # The reader keeps a column when it is a group, and the label anyway.
    source = replace(
        reading, group_column=[name for name in dict.fromkeys(columns) if name != "label"] or None
    ).source(data)
    sets = read_probe_sets(source, [*map(str, properties or [])], columns, words_from(words), rows)
    results = [
        *zip(sets, probe_models(paths, sets, chosen, tokens, orders, shuffle, allow_code), strict=True)
    ]
    names = _short_names(paths)
    named = {
        f"{each.name}, shuffled" if shuffle else each.name: {names[x]: found for x, found in own.items()}
        for each, own in results
    }
    if as_json:
        by_property = {
            each.name: {
                "count": len(each.values),
                "values": each.value_names,
                "models": {model: [layer.as_json() for layer in found] for model, found in own.items()},
            }
            for each, own in results
        }
        print(json.dumps({"tokens": tokens, "shuffled": shuffle, "properties": by_property}))
    for each, (title, own) in () if as_json else zip(sets, named.items(), strict=True):
        cells = [{x.layer: str(x) for x in found} for found in own.values()]
        print_table(
            f"{title}, {len(each.values):,} rows: compression (1 = chance), mean ± standard deviation "
            "over seeds",
            ["layer", *own],
            ([str(layer), *(x.get(layer, "-") for x in cells)] for layer in sorted(set().union(*cells))),
        )
    if picture:
        save_figure(plot_compression(named, colours_of(names.values())), picture)


def recover(
    models: Models,
    reading: Reading,
    train: Annotated[
        str | None, Option(metavar="DATA", help="The biased training data.", show_default="the run's")
    ] = None,
    eval: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="Sets to score on: paths, or mappings such as '{path: P, split: S}'."),
    ] = None,
    baseline: Annotated[
        str | None, Option(metavar="MODEL", help="With --train: the model to measure gains from.")
    ] = None,
    rows: Annotated[int, Option(metavar="N", min=10, help="The most to train on.")] = 10_000,
    seed: Annotated[int, Option(min=0, help="Draws those rows.")] = 0,
    as_json: AsJson = False,
    plot: Plot = None,
    overwrite: Overwrite = False,
    allow_code: AllowCode = False,
) -> None:
    """Retrain a model's last layer on the biased data, and see how much of its gain is left.

    simreg recover runs/fever runs/fever-poe --plot recovery.pdf

    simreg recover debiased/ --baseline plain/ --train mnli/train.jsonl --eval mnli/dev.jsonl hans.jsonl
    """
    picture = _checked_plot(plot, overwrite)
    if bool(train) != bool(eval) or (baseline and not train):
        raise InputError(
            "--train and --eval go together, and --baseline needs both. A run needs none of them."
        )

    from simreg.diagnosis.analysis.figures import plot_recovery
    from simreg.diagnosis.analysis.recover import Recoveries, Retrainer, read_sets
    from simreg.runs.recovery import recover_models, recover_runs
    from simreg.support.plots import save_figure
    from simreg.support.tables import percent, print_table
    from simreg.verdict.estimate import signed

    if train:
        data = read_sets(reading.source(train), [*map(Reading().source, eval or [])])
        results = recover_models(models, baseline, Retrainer(data, rows, seed, allow_code))
    else:
        results = recover_runs(models, rows, seed, allow_code)
    names = _short_names(list(results))
    sets: Recoveries = {}
    for model, own in results.items():
        for name, each in own.items():
            sets.setdefault(name, {})[names[model]] = each
    if as_json:
        by_model = {
            model: {name: asdict(x) | {"left": x.left} for name, x in own.items()}
            for model, own in results.items()
        }
        print(json.dumps({"models": by_model}))
    for name, own in () if as_json else sets.items():
        lines = []
        for model, each in own.items():
            gains = [
                "-" if each.baseline is None else signed(100 * (x - each.baseline))
                for x in (each.before, each.after)
            ]
            left = "-" if each.left is None else f"{each.left:.0%}"
            lines.append([model, f"{each.count:,}", percent(each.before), percent(each.after), *gains, left])
        title = f"{name}: accuracy (%), and gain over the baseline (points)"
        print_table(title, ["", "rows", "as trained", "retrained", "gain", "gain after", "left"], lines)
    if picture:
        save_figure(plot_recovery(sets), picture)


def heatmap(
    first: Annotated[
        str, Argument(help="A model's folder or Hub name. Its layers are the rows.", show_default=False)
    ],
    second: Annotated[str, Argument(help="Another. Its layers are the columns.", show_default=False)],
    data: Texts,
    reading: Reading,
    measure: Literal["coscor", "cka"] = "coscor",
    tokens: Annotated[
        Literal["all", "cls", "mean"] | None,
        Option(help="The rows to compare.", show_default="all, or mean if the models read different tokens"),
    ] = None,
    rows: Annotated[
        int | None, Option(metavar="N", min=4, help="Sample so many examples.", show_default="all")
    ] = None,
    as_json: AsJson = False,
    plot: Plot = None,
    overwrite: Overwrite = False,
    allow_code: AllowCode = False,
) -> None:
    """Compare every layer of one model with every layer of another, over a whole data set.

    simreg heatmap runs/fever/baseline runs/fever/guide fever/dev.jsonl --measure cka --plot before.pdf
    """
    picture = _checked_plot(plot, overwrite)

    from simreg.data.reader import read_and_describe
    from simreg.diagnosis.analysis.figures import MEASURE_NAMES, plot_heatmap
    from simreg.diagnosis.analysis.heatmap import heatmap as compare_layers
    from simreg.models.transformer import TransformerSpec
    from simreg.support.plots import save_figure
    from simreg.support.tables import print_table

    examples, paths = read_and_describe(reading.source(data), need_labels=False).sample(rows), [first, second]
    found = compare_layers(
        [TransformerSpec.open(x, examples, allow_code=allow_code) for x in paths],
        examples,
        measure,
        tokens,
    )
    down, across = map(_short_names(paths).__getitem__, paths)
    if as_json:
        settings = {"measure": found.measure, "tokens": found.tokens, "examples": len(examples)}
        print(json.dumps(settings | {"count": found.count, "values": found.values.tolist()}))
    else:
        over = f"{found.count:,} {'tokens' if found.tokens == 'all' else 'examples'}"
        print_table(
            f"{MEASURE_NAMES[found.measure]} over {over}: {down} down, {across} across",
            ["layer", *map(str, range(found.values.shape[1]))],
            ([str(layer), *(f"{value:.3f}" for value in row)] for layer, row in enumerate(found.values)),
        )
    if picture:
        save_figure(plot_heatmap(found.values, down, across, found.measure), picture)


def _checked_plot(plot: str | None, overwrite: bool) -> Path | None:
    from simreg.data.writer import check_output

    return None if plot is None else check_output(plot, overwrite=overwrite, suffixes=(".png", ".pdf"))


def _short_names(paths: Sequence[str]) -> dict[str, str]:
    """Each path without the folders that all of them start with."""
    parts = [PurePath(path).parts for path in paths]
    levels = zip(*(each[:-1] for each in parts), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {path: str(PurePath(*each[shared:])) for path, each in zip(paths, parts, strict=True)}
