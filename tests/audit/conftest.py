import argparse
import json
from importlib import import_module

import pytest


@pytest.fixture
def run(capsys):
    """Runs a command. Gives its output, parsed if it is JSON, and what it said on the side."""

    def run_command(name, *arguments):
        command, parser = import_module(f"simreg.cli.{name}"), argparse.ArgumentParser()
        command.add_arguments(parser)
        command.run(parser.parse_args([str(argument) for argument in arguments]))
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else out, err

    return run_command
