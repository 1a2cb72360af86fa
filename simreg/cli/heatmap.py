"""Compare every layer of one model with every layer of another, over a whole data set."""

import argparse
import json

from simreg.cli.analysis_flags import add_output_flags, checked_plot, short_names
from simreg.cli.data_flags import add_data_flags, source_from
from simreg.cli.values import at_least

EXAMPLES = """\
  simreg heatmap runs/demo/model runs/demo/guide demo:dev
  simreg heatmap runs/fever/baseline runs/fever/guide fever/dev.jsonl --measure cka --plot before.pdf
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="a model's folder or Hub name; its layers are the rows")
    parser.add_argument("second", metavar="B", help="another; its layers are the columns")
    parser.add_argument(
        "data", metavar="DATA", help="a file, a saved data set or a Hub id; it needs no labels"
    )
    parser.add_argument("--measure", choices=("coscor", "cka"), default="coscor", help="(default: coscor)")
    parser.add_argument(
        "--tokens",
        choices=("all", "cls", "mean"),
        help="the rows to compare (default: all, or mean if the models read different tokens)",
    )
    parser.add_argument("--rows", type=at_least(4), metavar="N", help="sample N examples (default: use all)")
    add_output_flags(parser)
    add_data_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    plot = checked_plot(arguments)

    from simreg.analysis.figures import MEASURE_NAMES, plot_heatmap
    from simreg.analysis.heatmap import heatmap
    from simreg.cli.printing import print_table
    from simreg.data.reader import read_and_describe
    from simreg.models.transformer import TransformerLearner
    from simreg.plots import save_figure

    examples = read_and_describe(source_from(arguments.data, arguments), need_labels=False)
    examples, paths = examples.sample(arguments.rows), [arguments.first, arguments.second]
    models = [TransformerLearner.open(path, examples, allow_code=arguments.allow_code) for path in paths]
    found = heatmap(models, examples, arguments.measure, arguments.tokens)
    first, second = map(short_names(paths).__getitem__, paths)
    if arguments.json:
        settings = {"measure": found.measure, "tokens": found.tokens, "examples": len(examples)}
        print(json.dumps(settings | {"count": found.count, "values": found.values.tolist()}))
    else:
        over = f"{found.count:,} {'tokens' if found.tokens == 'all' else 'examples'}"
        title = f"{MEASURE_NAMES[found.measure]} over {over}: {first} down, {second} across"
        rows = [[str(layer), *(f"{value:.3f}" for value in row)] for layer, row in enumerate(found.values)]
        print_table(title, ["layer", *map(str, range(found.values.shape[1]))], rows)
    if plot:
        save_figure(plot_heatmap(found.values, first, second, found.measure), plot)
