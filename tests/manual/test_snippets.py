"""Runs the code blocks of the README and the docs, page by page, in one folder for each page."""

import contextlib
import re
import shlex
import shutil
from pathlib import Path

import pytest

from simreg.cli.commands import parse
from simreg.cli.main import main
from tests.trainer.small import fact_checks, write_csv, write_small_recipe

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .+ -->\n)?```(python|sh|yaml)\n((?s:.*?))```")
# The manual's training commands get a tiny new model and a few steps, so they need no download.
SHORT = [
    "model={layers: 2, width: 16, heads: 2}",
    "train.max_steps=4",
    "bias.train.max_steps=4",
]
# After four steps a bias model may be no better than chance, and `auto` would then find no biased row.
LOW_THRESHOLD = ["bias.threshold=0"]


@pytest.fixture(scope="module")
def sample_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    write_small_recipe(folder)
    comments = [
        {"text": row["claim"].replace("not", "her"), "label": row["label"]} for row in fact_checks(200, 2)
    ]
    write_csv(folder / "comments.csv", comments)
    with contextlib.chdir(folder):
        assert main(["train", "demo", *SHORT, *LOW_THRESHOLD]) == 0
    return folder


def commands_in(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]


def text_of(file):
    return Path(file).read_text() if Path(file).is_file() else ""


def run_command(words):
    assert words[0] == "simreg", "Mark other commands with <!-- not run: REASON -->."
    with contextlib.ExitStack() as stack:
        if ">" in words:
            *words, _, file = words
            stack.enter_context(contextlib.redirect_stdout(stack.enter_context(open(file, "w"))))
        has_own_bias = any(word.startswith("bias=") for word in words)
        short = SHORT if has_own_bias else SHORT + LOW_THRESHOLD
        if any(word.endswith(".yaml") and "method: none" in text_of(word) for word in words):
            short = [each for each in short if not each.startswith("bias.")]
        assert main(words[1:] + short * (words[1] in ("train", "compare"))) == 0, words


def check_command(words):
    """A command that is not run must at least name real flags, targets and modules."""
    if words[0] == "simreg":
        assert callable(parse(words[1:])), words
    elif words[0] == "make":
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    elif words[1:2] == ["-m"] and words[2].startswith(("bench.", "examples.")):
        module = ROOT / words[2].replace(".", "/")
        assert module.with_suffix(".py").is_file() or (module / "__main__.py").is_file()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_blocks_of_a_page_run(page, sample_files, tmp_path, monkeypatch):
    shutil.copytree(sample_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {}
    for skipped, language, block in BLOCK.findall(page.read_text("utf-8")):
        if file := re.match(r"# (\w+\.(yaml|py))\n", block):
            Path(file[1]).write_text(block)
        elif language == "python":
            code = compile(block, page.name, "exec")
            if not skipped:
                exec(code, names)
        elif language == "sh":
            for words in commands_in(block):
                (check_command if skipped else run_command)(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
