"""Reading a data set for a command, which tells the user once what was understood."""

import sys

from simreg.data.examples import Examples
from simreg.data.reader import read_examples
from simreg.data.source import DataSource


def read_and_describe(source: DataSource, *, default_split: str | None = None) -> Examples:
    if source.path.startswith("demo:"):
        # Only here, as it loads the trainer.
        from simreg.pipeline.inputs import open_examples

        examples = open_examples(source)
    else:
        examples = read_examples(source, default_split=default_split)
    print(examples.describe(), file=sys.stderr)
    return examples
