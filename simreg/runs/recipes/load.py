"""From a file or a shipped name, plus `key=value` overrides, to a checked recipe."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from simreg.data.source import Columns, DataSource
from simreg.errors import InputError, suggest
from simreg.runs.recipes.schema import Recipe
from simreg.runs.recipes.yaml_text import parse_value, parse_yaml, shipped_recipes

# What a section means when it is written as one word.
_BARE_KEY = {"method": "name", "combine": "name", "bias": "kind"}


def load_recipe(recipe: str | Path, overrides: Sequence[str] = (), *, allow_code: bool = False) -> Recipe:
    return validate_recipe(read_recipe(recipe, overrides), allow_code=allow_code)


def read_recipe(
    recipe: str | Path, overrides: Sequence[str] = (), default_output: str = "runs/{}"
) -> dict[str, Any]:
    path, shipped = Path(recipe).expanduser(), shipped_recipes()
    if not path.is_file() and str(recipe) not in shipped:
        raise InputError(f"'{recipe}' is no file and no shipped recipe. {suggest(str(recipe), shipped)}")
    entries = parse_yaml(path.read_bytes() if path.is_file() else shipped[str(recipe)], str(recipe))
    if not isinstance(entries, dict):
        raise InputError(f"{recipe} must be a YAML mapping, with lines such as `model: NAME`.")
    entries.setdefault("output", default_output.format(path.stem))
    return with_overrides(entries, overrides)


def with_overrides(entries: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise InputError(f"Cannot read '{override}'. An override is key=value, such as train.seed=1.")
        entries = with_value(entries, key, parse_value(text, override))
    return entries


def with_value(entries: dict[str, Any], dotted_key: str, value: Any) -> dict[str, Any]:
    section = changed = copy.deepcopy(entries)
    *parents, last = dotted_key.split(".")
    for depth, key in enumerate(parents):
        inner = section.get(key) or {}
        if not isinstance(inner, dict):
            if key not in _BARE_KEY and (parents[0] != "data" or depth == 0):
                raise InputError(f"Cannot set {dotted_key}: '{key}' is a single value, with no keys inside.")
            inner = {_BARE_KEY.get(key, "dev" if key == "eval" else "path"): inner}
        # A copy, since YAML anchors make two sections one object.
        section[key] = section = dict(inner)
    section[last] = value
    return changed


def validate_recipe(entries: dict[str, Any], *, allow_code: bool = False) -> Recipe:
    try:
        return Recipe.model_validate(entries, context={"allow_code": allow_code})
    except ValidationError as error:
        raise InputError(_explain(error)) from None


def _explain(error: ValidationError) -> str:
    problem, *others = error.errors()
    # A union reports once for each of its members, under names that are no recipe keys.
    keys = [str(key) for key in problem["loc"] if _is_recipe_key(key)]
    place, message = ".".join(keys), problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] == "extra_forbidden":
        if "<holdout>" in problem["loc"]:
            return f"{place}: a holdout is read as data.train is, and takes only holdout and seed."
        known = (Columns if keys[-2] == "columns" else DataSource).model_fields
        return f"{'.'.join(keys[:-1])}: unknown key '{keys[-1]}'. {suggest(keys[-1], known)}"
    if problem["type"] == "missing":
        return f"The recipe has no `{place}`."
    if problem["type"] != "value_error":
        if others and others[0]["type"] == "literal_error" and others[0]["loc"][:-1] == problem["loc"][:-1]:
            message += f", or {others[0]['ctx']['expected']}" if len(keys) < len(problem["loc"]) else ""
        message = f"{message[0].lower()}{message[1:]} (got {problem['input']!r})"
    return f"{place or 'recipe'}: {message}{'' if message.endswith('?') else '.'}"


def _is_recipe_key(key: int | str) -> bool:
    return not (str(key).startswith(("<", "constrained-")) or "[" in str(key) or key in ("int", "float"))
