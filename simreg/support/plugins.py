"""Finding the class that a recipe names: one of ours, or `module:Class` from the user's own code."""

import hashlib
import inspect
import marshal
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from pydantic import ValidationInfo

from simreg.errors import suggest
from simreg.support.console import say
from simreg.support.settings import Settings

Kind = TypeVar("Kind", bound=Settings)


def build_named(
    value: Any,
    key: str,
    default: str | None,
    shipped: Mapping[str, str],
    base: type[Kind],
    info: ValidationInfo,
) -> Kind | None:
    """Validate a recipe section as the class that its `key` names. A bare name stands for `{key: name}`."""
    if value is None or isinstance(value, base):
        return value
    section = value if isinstance(value, dict) else {key: value}
    name = section.get(key, default)
    if name is None:
        raise ValueError(f"'{key}' is missing. Choose from: {', '.join(shipped)}.")
    name = str(name)
    if name not in shipped:
        if ":" not in name:
            raise ValueError(f"unknown {key} '{name}'. {suggest(name, shipped)}")
        if not (info.context or {}).get("allow_code"):
            raise ValueError(f"'{name}' runs Python code. If you trust it, pass --allow-code")
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
    try:
        found = resolve_name(shipped.get(name, name))
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import '{name}': {error}") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"'{name}' must be a subclass of {base.__module__}.{base.__name__}")
    strangers = section.keys() - found.model_fields.keys()
    if strangers:
        # Changing the name alone must be enough to try another, so its siblings' keys may stay in the recipe.
        unused = strangers & {
            field for sibling in shipped.values() for field in resolve_name(sibling).model_fields
        }
        if unused:
            say(f"note: {name} has no use for {', '.join(sorted(unused))}")
        section = {field: setting for field, setting in section.items() if field not in unused}
    return found.model_validate(section | {key: name}, context=info.context)


def code_digest(*sections: Settings | None) -> dict[str, str]:
    """Of the files that define the user's own classes, so that nothing is reused after they have changed."""
    digests = {}
    for kind in (each for section in sections for each in type(section).__mro__):
        if issubclass(kind, Settings) and not kind.__module__.startswith("simreg."):
            # A class from a notebook has no file, but the code of its functions is known.
            file = getattr(sys.modules.get(kind.__module__), "__file__", None)
            codes = [
                (x.__code__.co_code, x.__code__.co_consts)
                for x in vars(kind).values()
                if inspect.isfunction(x)
            ]
            content = Path(file).read_bytes() if file else marshal.dumps(codes)
            digests[f"the code of {kind.__name__}"] = hashlib.sha256(content).hexdigest()[:32]
    return digests
