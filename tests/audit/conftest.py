import json

import pytest

from simreg.cli.commands import parse


@pytest.fixture
def run(capsys):
    """Runs a command. Gives its output, parsed if it is JSON, and what it said on the side."""

    def run_command(name, *arguments):
        parse([name, *map(str, arguments)])()
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else out, err

    return run_command
