import shlex
import subprocess
import sys
from importlib import import_module

import pytest

from simreg.cli.main import JOBS, build_parser


@pytest.mark.parametrize("command", [name for names in JOBS.values() for name in names])
def test_each_command_has_examples_that_parse(command):
    lines = import_module(f"simreg.cli.{command}").EXAMPLES.splitlines()
    examples = [shlex.split(line.partition(" > ")[0], comments=True) for line in lines]
    assert examples
    for program, *arguments in examples:
        assert (program, build_parser().parse_args(arguments).command) == ("simreg", command)


def test_help_loads_nothing_heavy():
    code = "import sys, simreg.cli.main as cli; cli.build_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "numpy", "matplotlib", "pydantic", "pyarrow"} & set(loaded.split())
