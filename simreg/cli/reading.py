"""Reading a data set for a command, which tells the user once what was understood."""

from simreg.console import say
from simreg.data.examples import Examples
from simreg.data.reader import read_examples
from simreg.data.source import DataSource


def read_and_describe(source: DataSource, *, default_split: str | None = None) -> Examples:
    examples = read_examples(source, default_split=default_split)
    say(examples.describe())
    return examples
