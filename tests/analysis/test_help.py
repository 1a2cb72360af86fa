import shlex
import subprocess
import sys

import pytest

from simreg.cli import datasets
from simreg.cli.commands import JOBS, parse

COMMANDS = [*(each for job in JOBS.values() for each in job), datasets.export, datasets.build, datasets.check]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda each: each.__name__)
def test_each_command_has_examples_that_parse(command):
    lines = [
        line.partition(" > ")[0]
        for line in command.__doc__.splitlines()
        if line.strip().startswith("simreg ")
    ]
    assert lines and all(parse(shlex.split(line)[1:]).func is command for line in lines)


def test_several_sets_may_follow_one_flag():
    assert parse(["audit", "a", "--eval", "b", "c", "d", "--top", "3"]).keywords["eval"] == ["b", "c", "d"]


def test_help_loads_nothing_heavy():
    code = "import sys, simreg.cli.main as cli; assert cli.main(['mend', '-h']) == 0; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--ignore" in loaded and not {"torch", "numpy", "matplotlib", "pyarrow"} & set(loaded.split())
