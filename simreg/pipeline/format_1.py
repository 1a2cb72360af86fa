"""A folder of format 1 goes on under the defaults that it began with, so that its command still opens it."""

from collections.abc import Mapping
from typing import Any

from simreg.methods.similarity import SimReg
from simreg.recipes.schema import Recipe

# Every variant of SimReg had these.
_DEFAULTS = {"weight": 10.0, "tokens": "all", "layers": None}


def as_begun(recipe: Recipe, stored: Mapping[str, Any]) -> Recipe:
    method, then = recipe.method, stored["method"]
    if not isinstance(method, SimReg) or then["name"] != method.name:
        return recipe
    kept = {key: value for key, value in _DEFAULTS.items() if key not in method.model_fields_set}
    if stored["data"]["train"]["path"] == "demo:train" and (then["weight"], method.weight) == (100, "auto"):
        # The shipped demo recipe itself had this weight.
        kept["weight"] = 100.0
    return recipe.model_copy(update={"method": method.in_format_1(kept)})
