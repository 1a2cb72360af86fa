"""docs/recipes.md lists every key of the schema, with its default, and no other."""

import re
from pathlib import Path
from pkgutil import resolve_name

import yaml
from pydantic import BaseModel

from simreg.bias import base as bias
from simreg.methods import base as methods
from simreg.methods.similarity import GuideSettings
from simreg.runs.recipes.schema import DataSettings, Recipe
from simreg.support.settings import NewModel, Train

PAGE = (Path(__file__).resolve().parents[2] / "docs/recipes.md").read_text("utf-8")
SECTIONS = [
    ("", Recipe),
    ("model.", NewModel),
    ("data.", DataSettings),
    ("train.", Train),
    ("method.guide.", GuideSettings),
    *(("bias.", resolve_name(name)) for name in bias.SHIPPED.values()),
    *(("method.", resolve_name(name)) for name in methods.SHIPPED.values()),
]
NAMES = set(re.findall(r"`([a-z_.-]+)`", PAGE))


def schema_keys():
    for prefix, section in SECTIONS:
        for name, field in section.model_fields.items():
            yield prefix + name, field


def test_the_page_and_the_schema_have_the_same_keys():
    keys = {key for key, _ in schema_keys()}
    leaves = {key for key in keys if key == "model" or not any(other.startswith(f"{key}.") for other in keys)}
    assert leaves - NAMES == set()
    assert {name for name in NAMES if re.match(r"(model|data|train|bias|method)\.", name)} - keys == set()


def test_the_page_gives_the_defaults():
    stated = [(key, yaml.safe_load(text)) for key, text in re.findall(r"`([a-z_.]+)`\s\(`([^`]+)`\)", PAGE)]
    for key, field in schema_keys():
        default = list(field.default) if isinstance(field.default, tuple) else field.default
        if not (
            field.is_required()
            or field.default_factory
            or default in (None, {})
            or isinstance(default, BaseModel)
        ):
            assert (key, default) in stated


def test_the_page_names_every_kind_and_method():
    assert {*bias.SHIPPED, *methods.SHIPPED} - NAMES == set()
