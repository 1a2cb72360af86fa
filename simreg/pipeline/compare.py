"""Runs a grid of recipes, training each distinct stage once."""

from collections.abc import Sequence
from pathlib import Path

from simreg.console import say
from simreg.errors import InputError
from simreg.pipeline.finished import Run
from simreg.pipeline.grid import Setting
from simreg.pipeline.inputs import describe, kept_columns, read_data
from simreg.pipeline.run import Pipeline
from simreg.ranks import world
from simreg.recipes.schema import Recipe
from simreg.stages.task import Data
from simreg.storage.layout import RUN_FILE


def run_grid(
    settings: Sequence[Setting], output: Path, reuse: Sequence[Path], overwrite: bool, allow_code: bool
) -> list[list[Run]]:
    """The run of each setting and seed. Every setting is checked before the first is trained."""
    world.join()
    if (output / RUN_FILE).exists():
        raise InputError(
            f"{output} holds a single run. Choose a new folder with output=FOLDER and add --reuse {output}."
        )
    data: dict[str, Data] = {}
    for setting in settings:
        recipe = setting.recipes[0]
        if (key := _data_key(recipe)) not in data:
            data[key] = read_data(recipe)
            describe(data[key])
        Pipeline.checked(recipe, reuse, allow_code, data[key])

    results: list[list[Run]] = [[] for _ in settings]
    # Seed by seed, so that a comparison that is cut short has every setting.
    for recipes in zip(*(setting.recipes for setting in settings), strict=True):
        for setting, recipe, own in zip(settings, recipes, results, strict=True):
            say(f"\n{setting.name}, seed {recipe.train.seed}")
            siblings = world.on_first(
                lambda: [file.parent for file in sorted(output.glob(f"*/*/{RUN_FILE}"))]
            )
            read = data[_data_key(recipe)]
            own.append(Pipeline.checked(recipe, [*reuse, *siblings], allow_code, read).run(overwrite))
    return results


def _data_key(recipe: Recipe) -> str:
    return recipe.data.model_dump_json(exclude={"max_length"}) + repr(kept_columns(recipe))
