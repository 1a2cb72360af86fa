"""Runs a grid of recipes, training each distinct stage once."""

from collections.abc import Sequence
from pathlib import Path

from simreg.bias.swaps import SwappedWords
from simreg.console import say
from simreg.errors import InputError
from simreg.pipeline.finished import Run
from simreg.pipeline.grid import Setting
from simreg.pipeline.inputs import describe, kept_columns, read_data
from simreg.pipeline.run import Pipeline
from simreg.pipeline.run_folder import RunFolder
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
        if isinstance((recipe := setting.recipes[0]).bias, SwappedWords):
            raise InputError("bias.kind: swaps compares its own candidates. Run it with `simreg train`.")
        if (key := _data_key(recipe)) not in data:
            alike = (each for other in settings for each in other.recipes if _data_key(each) == key)
            begun = (RunFolder(Path(each.output).expanduser(), allow_code).trained_on(each) for each in alike)
            data[key] = read_data(recipe, next(filter(None, begun), None))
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
            pipeline = Pipeline.checked(recipe, [*reuse, *siblings], allow_code, read)
            own.append(pipeline.run(overwrite))
            pipeline.explain_unused(reuse)
    return results


def _data_key(recipe: Recipe) -> str:
    return recipe.data.model_dump_json(exclude={"max_length"}) + repr(kept_columns(recipe))
