"""Measure how easily a shortcut can be read from each layer of a model."""

import argparse
import json
from typing import TYPE_CHECKING

from simreg.cli.analysis_flags import (
    add_models,
    add_output_flags,
    add_property_flag,
    checked_plot,
    short_names,
)
from simreg.cli.data_flags import add_data_flags, source_from
from simreg.cli.values import at_least, integers, words_from
from simreg.errors import InputError

if TYPE_CHECKING:
    from simreg.analysis.probe import Compression

EXAMPLES = """\
  simreg probe runs/demo demo:dev --property synthetic
  simreg probe runs/fever/model runs/poe/model fever/train.jsonl --property negation --plot probe.pdf
  simreg probe runs/mnli/model hans.jsonl --column heuristic --layers=-1 --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_models(parser)
    parser.add_argument(
        "data", metavar="DATA", help="a file, a saved data set or a Hub id; it needs no labels"
    )
    add_property_flag(parser, "those of the first three that the data has")
    parser.add_argument(
        "--column", metavar="NAME", action="append", default=[], help="look for this column; may be repeated"
    )
    parser.add_argument("--words", metavar="A,B", help="look for any of these words, or those of this file")
    parser.add_argument(
        "--layers", type=integers, metavar="1,2", help="0 is the embeddings and -1 the top (default: all)"
    )
    parser.add_argument(
        "--tokens", choices=("cls", "mean"), default="cls", help="the row for an example (default: cls)"
    )
    parser.add_argument(
        "--rows", type=at_least(100), default=2000, metavar="N", help="the most in a set (default: 2,000)"
    )
    parser.add_argument(
        "--seeds",
        type=integers,
        default="0,1,2,3,4",
        metavar="0,1",
        help="orders of rows (default: %(default)s)",
    )
    parser.add_argument("--shuffle", action="store_true", help="a control: shuffle the property among rows")
    add_output_flags(parser)
    add_data_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    plot = checked_plot(arguments)
    if min(arguments.seeds) < 0:
        raise InputError("--seeds cannot be negative.")

    from simreg.analysis.figures import plot_compression
    from simreg.analysis.probe import probe_models
    from simreg.analysis.properties import read_probe_sets
    from simreg.pipeline.finished import models_in
    from simreg.plots import colours_of, save_figure

    models = models_in(arguments.models)
    # The reader keeps a column when it is a group, and the label anyway.
    arguments.group_column = [name for name in dict.fromkeys(arguments.column) if name != "label"] or None
    source, words = source_from(arguments.data, arguments), arguments.words and words_from(arguments.words)
    sets = read_probe_sets(source, arguments.property, arguments.column, words, arguments.rows)
    settings = arguments.layers, arguments.tokens, arguments.seeds, arguments.shuffle, arguments.allow_code
    results = probe_models(models, sets, *settings)

    names = short_names(models)
    named = {
        rows.name + ", shuffled" * arguments.shuffle: {names[model]: each for model, each in own.items()}
        for rows, own in zip(sets, results, strict=True)
    }
    if arguments.json:
        properties = {
            rows.name: {
                "count": len(rows.values),
                "values": rows.value_names,
                "models": {model: [each.as_json() for each in found] for model, found in own.items()},
            }
            for rows, own in zip(sets, results, strict=True)
        }
        print(
            json.dumps({"tokens": arguments.tokens, "shuffled": arguments.shuffle, "properties": properties})
        )
    else:
        for rows, (title, own) in zip(sets, named.items(), strict=True):
            _print_compression(f"{title}, {len(rows.values):,} rows", own)
    if plot:
        save_figure(plot_compression(named, colours_of(names.values())), plot)


def _print_compression(title: str, models: "dict[str, list[Compression]]") -> None:
    from simreg.cli.printing import print_table

    cells = [{each.layer: str(each) for each in layers} for layers in models.values()]
    rows = [[str(layer), *(own.get(layer, "-") for own in cells)] for layer in sorted(set().union(*cells))]
    meaning = "compression (1 = chance), mean ± standard deviation over seeds"
    print_table(f"{title}: {meaning}", ["layer", *models], rows)
