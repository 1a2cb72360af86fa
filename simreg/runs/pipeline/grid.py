"""The recipes of a comparison, methods × swept values × seeds, and their runs, which train a stage once."""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from simreg.data.reader import reading_once
from simreg.errors import InputError
from simreg.runs.finished import Run
from simreg.runs.folder import comparison_files
from simreg.runs.pipeline.run import Pipeline
from simreg.runs.recipes.load import validate_recipe, with_value
from simreg.runs.recipes.schema import Recipe
from simreg.support.console import say
from simreg.support.ranks import world
from simreg.support.storage.layout import COMPARISON_FILES, RUN_FILE

MOST_RUNS = 1000


@dataclass(frozen=True)
class Setting:
    """One row of the comparison."""

    method: str
    swept: dict[str, Any]
    # One for each seed.
    recipes: list[Recipe]

    @property
    def name(self) -> str:
        return _describe(self.method, self.swept)


def build_grid(
    entries: dict[str, Any],
    methods: Sequence[Any],
    sweeps: Mapping[str, Sequence[Any]],
    seeds: Sequence[int],
    allow_code: bool,
) -> list[Setting]:
    """A swept `method.KEY` applies to the methods that have that key."""
    for key in {"output", "train.seed", "method", "method.name", "baseline", "metric"} & sweeps.keys():
        raise InputError(f"{key} cannot be swept. Use --methods for methods and --seeds for seeds.")
    if not seeds or len(set(map(str, seeds))) < len(seeds):
        raise InputError("--seeds must list one or more seeds, each once.")
    if max(len(methods), 1) * len(seeds) * math.prod(map(len, sweeps.values())) > MOST_RUNS:
        raise InputError(f"That is more than {MOST_RUNS:,} runs. Sweep fewer values at once.")
    train = entries.get("train") or {}
    if isinstance(train, dict):
        # A setting that collapses is a result, and should not end the comparison.
        entries = entries | {"train": {"on_collapse": "warn"} | train}
    own = _as_section(entries.get("method") or {})
    settings: dict[str, Setting] = {}
    folders: dict[str, str] = {}
    unused = dict(sweeps)
    for asked in [_as_section(method) for method in methods] or [{"name": own["name"]}]:
        base = entries | {"method": own | asked if asked["name"] == own["name"] else asked}
        if not isinstance(validate_recipe(base | {"max_loss": None}, allow_code=allow_code).baseline, str):
            base["baseline"] = True
        known = type(validate_recipe(base, allow_code=allow_code).method).model_fields
        keys = [key for key in sweeps if not key.startswith("method.") or key.split(".")[1] in known]
        unused = {key: values for key, values in unused.items() if key not in keys}
        method = _describe(asked["name"], {key: value for key, value in asked.items() if key != "name"})
        for values in product(*(sweeps[key] for key in keys)):
            swept, changed = dict(zip(keys, values, strict=True)), base
            for key, value in swept.items():
                changed = with_value(changed, key, value)
            folder = Path(str(entries["output"])) / _folder_name(_describe(method, swept), folders)
            seeded = [
                with_value(changed, "train.seed", seed) | {"output": str(folder / f"seed-{seed}")}
                for seed in seeds
            ]
            setting = Setting(
                method, swept, [validate_recipe(each, allow_code=allow_code) for each in seeded]
            )
            settings[setting.name] = setting
    for key in unused:
        raise InputError(f"None of the compared methods has the key {key}.")
    return list(settings.values())


@reading_once()
def run_grid(
    settings: Sequence[Setting], output: Path, reuse: Sequence[Path], overwrite: bool, allow_code: bool
) -> list[list[Run]]:
    """The run of each setting and seed. Every setting is checked before the first is trained."""
    world.join()
    if (output / RUN_FILE).exists():
        raise InputError(
            f"{output} holds a single run. Choose a new folder with output=FOLDER and add --reuse {output}."
        )
    for setting in settings:
        if setting.recipes[0].trains_edits:
            raise InputError("Listed words have a contest of their own. Run the recipe with `simreg train`.")
        Pipeline.checked(setting.recipes[0], reuse, allow_code, quiet=setting is not settings[0])

    world.on_first(lambda: comparison_files(output).add(*(output / name for name in COMPARISON_FILES)))
    results: list[list[Run]] = [[] for _ in settings]
    # Seed by seed, so that a comparison that is cut short has every setting.
    for recipes in zip(*(setting.recipes for setting in settings), strict=True):
        for setting, recipe, own in zip(settings, recipes, results, strict=True):
            say(f"\n{setting.name}, seed {recipe.train.seed}")
            siblings = world.on_first(
                lambda: [file.parent for file in sorted(output.glob(f"*/*/{RUN_FILE}"))]
            )
            pipeline = Pipeline.checked(recipe, [*reuse, *siblings], allow_code, quiet=True)
            own.append(pipeline.run(overwrite))
            pipeline.explain_unused(reuse)
    return results


def _folder_name(setting: str, taken: dict[str, str]) -> str:
    """Settings that differ only in signs or letter case would share a folder, so later ones get a digest."""
    name = re.sub(r"[^\w.=+-]+", "_", setting).strip("_")
    if taken.setdefault(name.casefold(), setting) == setting:
        return name
    return f"{name}-{zlib.crc32(setting.encode()):08x}"


def _as_section(method: Any) -> dict[str, Any]:
    return {"name": "simreg"} | (method if isinstance(method, dict) else {"name": method})


def _describe(name: str, values: Mapping[str, Any]) -> str:
    def short(value: Any) -> str:
        return yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]

    return " ".join(
        [str(name), *(f"{key.removeprefix('method.')}={short(value)}" for key, value in values.items())]
    )
