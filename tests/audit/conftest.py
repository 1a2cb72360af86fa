import json

import pytest

from simreg.cli.main import build_parser


@pytest.fixture
def run(capsys):
    """Runs a command. Gives its output, parsed if it is JSON, and what it said on the side."""

    def run_command(name, *arguments):
        parsed = build_parser().parse_args([name, *map(str, arguments)])
        parsed.run(parsed)
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else out, err

    return run_command
