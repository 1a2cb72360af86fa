"""Describes the public surface of the importable `simreg`: names, arguments, flags and recipe keys.

To record a release, run this file with that release's code on PYTHONPATH: python surface.py FILE.json
"""

import argparse
import inspect
import json
import sys
import tempfile
from functools import reduce
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, get_args, get_origin

import numpy as np
from pydantic import BaseModel

from simreg.bias import Bias
from simreg.bias.base import SHIPPED as KINDS
from simreg.cli.main import build_parser, main
from simreg.methods import Method, Plan
from simreg.methods.base import SHIPPED as METHODS
from simreg.recipes.schema import Recipe
from simreg.recipes.yaml_text import shipped_recipes

MODULES = ["", ".accumulator", ".bias", ".integrations.trainer", ".loss", ".methods", ".regularizer"]
NAMED_IN_THE_MANUAL = ["simreg.errors:InputError"]
# What the manual's plug-ins and the base classes read from their arguments.
HANDED = {
    "data": "train evals clean_train counterparts",
    "data.train": "table fields label_names name column",
    "task": "data labels gold learner max_length model.fields",
    "stages": "task settings.seed trained train adopt",
    "model": "name folder learner load logits",
    "evidence": "stages bias_model baseline split",
    "evidence.split": "probabilities gold gold_probability correct biased threshold",
}
REQUIRED = "<required>"
_handed = {}


class Witness(Bias):
    """Keeps what a run hands to a bias model."""

    def plant(self, data):
        _handed["data"] = data
        return data

    def check(self, task):
        _handed["task"] = task

    def fit(self, stages):
        return stages.train("bias", stages.task.learner(None), Plan())

    def probabilities(self, stages, model):
        _handed.update(stages=stages, model=model)
        return super().probabilities(stages, model)


class WitnessMethod(Method):
    def plan(self, evidence):
        _handed["evidence"] = evidence
        return Plan(weights=np.where(evidence.split.biased, 0.1, 1.0))


def names():
    """Each exported object, and the members that the package gives its classes."""
    exported = [f"simreg{m}:{name}" for m in MODULES for name in resolve_name(f"simreg{m}").__all__]
    found = {}
    for name in exported + NAMED_IN_THE_MANUAL:
        value = resolve_name(name)
        found[name] = _call(value)
        for owner in getattr(value, "__mro__", ()):
            if owner.__module__.startswith("simreg") and owner.__name__ != "Settings":
                members = {*vars(owner), *inspect.get_annotations(owner)} - {"model_config"}
                for member in sorted(each for each in members if not each.startswith("_")):
                    found[f"{name}.{member}"] = _call(getattr(value, member, None))
            elif not owner.__module__.startswith("simreg") and owner is not object:
                found[f"{name} is a {owner.__name__}"] = {}
                break
    return found


def attributes():
    """What instances have beyond their classes."""
    from torch import nn

    import simreg

    instances = [simreg.SimilarityLoss(), simreg.Regularizer(nn.Linear(2, 2), [])]
    return {
        f"{type(each).__name__}().{name}": {}
        for each in instances
        for name in sorted(vars(each).keys() - vars(nn.Module()).keys())
        if not name.startswith("_")
    }


def plug_in_arguments():
    """By a short run with plug-ins, since the classes of these objects may change and move."""
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.csv")
        rows.write_text("text,label\n" + "".join(f"row {i} of {i % 2},{'ab'[i % 2]}\n" for i in range(16)))
        recipe = {
            "model": {"layers": 1, "width": 8, "heads": 1},
            "data": {"train": str(rows), "eval": str(rows)},
            "bias": {"kind": f"{__name__}:Witness", "threshold": 0},
            "method": f"{__name__}:WitnessMethod",
            "train": {"max_steps": 1, "batch_size": 8, "on_collapse": "warn"},
            "baseline": False,
            "output": f"{folder}/run",
        }
        Path(folder, "recipe.yaml").write_text(json.dumps(recipe))
        assert main(["train", f"{folder}/recipe.yaml", "--allow-code"]) == 0
    found = {}
    for path in (f"{owner}.{member}" for owner, members in HANDED.items() for member in members.split()):
        root, *steps = path.split(".")
        value = reduce(getattr, steps, _handed[root])
        found[path] = _call(value) if inspect.ismethod(value) else {}
    return found


def commands(parser=None, command="simreg"):
    """Each command as a call: its positional arguments in order, then its flags."""
    found, parameters = {}, {}
    for action in (parser or build_parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                found |= commands(inner, f"{command} {name}")
            continue
        needed = action.required and action.nargs != "*"
        entry = {"default": REQUIRED if needed else _plain(action.default), "nargs": action.nargs}
        if action.choices:
            entry["choices"] = list(action.choices)
        if not action.option_strings:
            place = sum("position" in each for each in parameters.values())
            parameters[f"argument {place + 1}"] = entry | {"position": place}
        parameters |= dict.fromkeys(action.option_strings, entry)
    return found | {command: parameters}


def recipe_keys():
    """Each section as a call that takes its keys."""
    found = {f"shipped recipe {name}": {} for name in shipped_recipes()}
    found |= _sections("recipe", Recipe)
    for section, shipped in (("bias", KINDS), ("method", METHODS)):
        for name, location in shipped.items():
            found |= _sections(f"{section} {name}", resolve_name(location))
    return found


def _sections(path, model):
    found, earlier = {path: {}}, {}
    for key, field in model.model_fields.items():
        types = list(_types_in(field.annotation))
        # A default may follow from earlier keys, which are then at theirs.
        earlier[key] = field.get_default(call_default_factory=True, validated_data=earlier)
        found[path][key] = entry = {"default": REQUIRED if field.is_required() else _plain(earlier[key])}
        if choices := [word for each in types if get_origin(each) is Literal for word in get_args(each)]:
            entry["choices"] = choices
        for each in types:
            if inspect.isclass(each) and issubclass(each, BaseModel) and each not in (Bias, Method):
                found |= _sections(f"{path}.{key}", each)
    return found


def _types_in(annotation):
    yield annotation
    for inner in get_args(annotation):
        yield from _types_in(inner)


def _call(value):
    """A callable's parameters by name. Anything else has none."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, BaseException)):
        return {}
    found = {}
    for position, parameter in enumerate(inspect.signature(value).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found["*" if parameter.kind is parameter.VAR_POSITIONAL else "**"] = {"default": None}
            continue
        entry = {"default": REQUIRED if parameter.default is parameter.empty else _plain(parameter.default)}
        found[parameter.name] = entry | (
            {} if parameter.kind is parameter.KEYWORD_ONLY else {"position": position}
        )
    return found


def _plain(value):
    # A section's own keys are described where it is.
    return {} if isinstance(value, BaseModel) else json.loads(json.dumps(value, default=str))


PARTS = {part.__name__: part for part in (names, attributes, plug_in_arguments, commands, recipe_keys)}

if __name__ == "__main__":
    # One line for each entry, so that a change shows as one line.
    parts = [
        f'"{title}": {{\n' + ",\n".join(f'  "{name}": {json.dumps(entry)}' for name, entry in part().items())
        for title, part in PARTS.items()
    ]
    Path(sys.argv[1]).write_text("{\n" + "\n},\n".join(parts) + "\n}\n}\n")
