"""The commands that train: mend, train and compare, and the recipes that they start from."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from simreg.cli.options import (
    AllowCode,
    Data,
    FailOn,
    Ignore,
    MaxLoss,
    Model,
    Reading,
    Reduce,
    phrases_from,
    words_from,
)
from simreg.errors import InputError, suggest

Recipe = Annotated[str, Argument(help="A YAML file or a shipped recipe.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="key=value...", help="Recipe keys to change.", show_default=False)
]
Reuse = Annotated[
    list[Path] | None, Option(metavar="RUN", help="Take unchanged stages from this run. May be repeated.")
]
Replace = Annotated[bool, Option("--overwrite", help="Replace another recipe's results in the run's folder.")]
# The DeepSpeed launcher passes this, and sets LOCAL_RANK too.
LocalRank = Annotated[str | None, Option("--local_rank", hidden=True)]


def mend(
    model: Model,
    data: Data,
    reading: Reading,
    overrides: Overrides = None,
    eval: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=FILE",
            help="Rows that the model has not seen. The first without NAME= chooses and judges, and "
            "others are only scored. --swap and --ignore can do without.",
        ),
    ] = None,
    ignore: Ignore = None,
    swap: Annotated[
        str | None,
        Option(
            metavar="WORDS",
            help="Words that may stand in each other's place, such as countries: A,B or a file.",
        ),
    ] = None,
    words: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help="Words that matter, but less than the model thinks, or a file of them. It needs labels.",
        ),
    ] = None,
    reduce: Reduce = None,
    max_loss: MaxLoss = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FOLDER", show_default="runs/MODEL-mended")
    ] = None,
    fail_on: FailOn = None,
    reuse: Reuse = None,
    overwrite: Replace = False,
    allow_code: AllowCode = False,
    local_rank: LocalRank = None,
) -> int:
    """Take a shortcut out of a trained classifier, and get one better model or a plain no.

    simreg mend models/tickets tickets.csv --ignore 'sent from my phone'

    simreg mend models/sentiment reviews.csv --swap countries.txt

    simreg mend models/moderation train.csv --eval dev.csv --words she,her,wife --reduce false-positives

    simreg mend models/nli mnli.jsonl bias.kind=lexical-overlap --eval dev.jsonl --eval hans=hans.jsonl
    """
    from simreg.api import training
    from simreg.cli.results import print_run
    from simreg.data.reader import with_settings_of
    from simreg.diagnosis.audit.recipe import as_written
    from simreg.runs.recipes.load import with_overrides

    train, folder = reading.source(data), Path(model)
    sets = {name: as_written(with_settings_of(train, each)) for name, each in _named_sets(eval or []).items()}
    entries = {
        "baseline": os.path.expanduser(model),
        "data": {"train": as_written(train), "eval": sets},
        "output": output or f"runs/{folder.parent.name if folder.name == 'model' else folder.name}-mended",
        "bias": training.listed_bias(words_from(words), words_from(swap), phrases_from(ignore)),
        "reduce": reduce,
        "max_loss": max_loss,
    }
    entries = with_overrides(
        {key: value for key, value in entries.items() if value is not None}, overrides or []
    )
    return print_run(training.mend(entries, reuse or [], overwrite, allow_code), allow_code, fail_on)


def train(
    recipe: Recipe = "demo",
    overrides: Overrides = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the recipe, and list its stages with what would be reused.")
    ] = False,
    fail_on: FailOn = None,
    reuse: Reuse = None,
    overwrite: Replace = False,
    allow_code: AllowCode = False,
    local_rank: LocalRank = None,
) -> int:
    """Run every stage of a recipe, and print the table of results and the verdict.

    simreg train demo

    simreg train fever.yaml method.weight=100 output=runs/fever-100 --reuse runs/fever
    """
    from simreg.runs.recipes.load import load_recipe

    checked = load_recipe(*_with_default_recipe(recipe, overrides), allow_code=allow_code)
    if fail_on and not checked.baseline:
        raise InputError("--fail-on needs a verdict, and that needs a baseline. Set baseline=true.")
    if fail_on and checked.is_plain:
        raise InputError("--fail-on needs a verdict, and plain training has none. Choose another method.")

    from simreg.api.training import finish
    from simreg.cli.results import print_run, print_stages
    from simreg.data.reader import reading_once
    from simreg.runs.pipeline.run import Pipeline

    with reading_once():
        pipeline = Pipeline.checked(checked, reuse or [], allow_code)
        if not dry_run:
            return print_run(finish(pipeline, overwrite, allow_code), allow_code, fail_on)
    stages = list(pipeline.dry_run(overwrite))
    pipeline.explain_unused(reuse or [])
    print_stages(stages, pipeline)
    return 0


def compare(
    recipe: Recipe = "demo",
    overrides: Overrides = None,
    methods: Annotated[
        str, Option(metavar="A,B", help="Names or method sections.", show_default="the recipe's")
    ] = "",
    seeds: Annotated[str, Option(metavar="0,1")] = "0,1,2",
    sweep: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="A recipe key and its values. May be repeated.")
    ] = None,
    dev: Annotated[
        str | None,
        Option(metavar="NAME", help="The evaluation set to choose by.", show_default="dev, or the first"),
    ] = None,
    max_loss: MaxLoss = None,
    reuse: Reuse = None,
    overwrite: Replace = False,
    allow_code: AllowCode = False,
    local_rank: LocalRank = None,
) -> None:
    """Run a recipe over methods, seeds and swept keys, and recommend a setting.

    simreg compare demo output=runs/methods --methods simreg,poe,confreg

    simreg compare fever.yaml --sweep method.weight=1,10,100 --sweep method.tokens=all,mean --seeds 0
    """
    from simreg.report.comparison import tables, write_comparison
    from simreg.runs.pipeline.grid import build_grid, run_grid
    from simreg.runs.pipeline.summary import Comparison
    from simreg.runs.recipes.load import read_recipe
    from simreg.runs.recipes.yaml_text import parse_yaml
    from simreg.support.ranks import world
    from simreg.support.settings import development_set
    from simreg.support.tables import print_table, show

    def values(text: str, flag: str) -> list[Any]:
        return parse_yaml(f"[{text}]", f"{flag} {text}")

    entries, sweeps = (
        read_recipe(*_with_default_recipe(recipe, overrides), default_output="runs/{}-comparison"),
        {},
    )
    for each in sweep or []:
        key, _, listed = each.partition("=")
        if not listed or key in sweeps:
            raise InputError(
                f"--sweep {each}: give each key once, with its values, as in method.weight=1,10."
            )
        sweeps[key] = values(listed, "--sweep")
    settings = build_grid(entries, values(methods, "--methods"), sweeps, values(seeds, "--seeds"), allow_code)
    names = list(settings[0].recipes[0].data.eval)
    development = dev or development_set(names)
    if development not in names:
        raise InputError(
            f"--dev: the recipe has no evaluation set '{development}'. {suggest(development, names)}"
        )
    output = Path(str(entries["output"])).expanduser()
    results = run_grid(settings, output, reuse or [], overwrite, allow_code)
    if world.rank() == 0:
        comparison = Comparison.of(settings, results, development, max_loss, allow_code)
        for title, table in tables(comparison).items():
            print_table(title, *table)
        show(comparison.advice, f"Wrote {', '.join(map(str, write_comparison(comparison, output)))}")


def recipes(
    name: Annotated[str | None, Argument(help="The recipe to print.", show_default=False)] = None,
) -> None:
    """List the shipped recipes, or print one to edit.

    simreg recipes fever > my-fever.yaml
    """
    from simreg.runs.recipes.yaml_text import shipped_recipes

    shipped = shipped_recipes()
    if name is None:
        for each, text in shipped.items():
            print(f"{each:<{max(map(len, shipped))}}  {text.splitlines()[0].removeprefix('# ')}")
    elif name in shipped:
        print(shipped[name], end="")
    else:
        raise InputError(f"No shipped recipe is called '{name}'. {suggest(name, shipped)}")


def _with_default_recipe(recipe: str, overrides: list[str] | None) -> tuple[str, list[str]]:
    """With no recipe named, the first override lands in the recipe's place."""
    if "=" in recipe and not os.path.exists(recipe):
        return "demo", [recipe, *(overrides or [])]
    return recipe, overrides or []


def _named_sets(flags: list[str]) -> dict[str, Any]:
    from simreg.diagnosis.audit.recipe import short_names

    named, bare = dict[str, Any](), []
    for given in flags:
        found = re.fullmatch(r"([\w.-]+)=(.+)", given)
        if found is None or os.path.exists(given):
            bare.append(Reading().source(given))
        elif found[1] in named:
            raise InputError(f"--eval names two sets '{found[1]}'.")
        else:
            named[found[1]] = Reading().source(found[2])
    if bare and "dev" not in named:
        named["dev"] = bare.pop(0)
    for name, source in zip(short_names(bare), bare, strict=True):
        named[f"{name}-2" if name in named else name] = source
    return named
