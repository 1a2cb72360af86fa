"""Safe YAML in which a repeated key is an error, and `no`, `yes`, `010` and `1.10` stay as typed."""

import re
from collections.abc import Hashable
from contextlib import suppress
from importlib.resources import files
from typing import Any

import yaml

from simreg.errors import InputError

_NUMBER_OR_NULL = re.compile(r"-?[0-9][0-9.e+-]*|null|Null|NULL|~|")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"'{key.value}' is set twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_number(self, node: Any) -> int | float | str:
        """Text, unless the number reads back as it was typed. The schema makes a number of either."""
        for kind in (int, float):
            with suppress(ValueError):
                number = kind(node.value)
                if str(number) == node.value:
                    return number
        return node.value


# They stay text, as a label or a folder needs; the schema turns them into booleans where it wants one.
for _tag in ("bool", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_number)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None


def parse_value(text: str, origin: str) -> Any:
    """An override's value. Only a list, a mapping or a quoted text is YAML, so `a #1` and `a: b` are text."""
    typed = text.strip()
    if typed.startswith(("[", "{", "'", '"')) and typed.endswith(("]", "}", "'", '"')):
        try:
            return parse_yaml(typed, origin)
        except InputError as error:
            raise InputError(f"{error} Put quotes around a text that holds #, a colon or brackets.") from None
    if typed.startswith(("[", "{")) and not re.search(r"[]}]", typed):
        raise InputError(f"{origin}: the bracket is not closed. If the value has spaces, put it in quotes.")
    return parse_yaml(typed, origin) if _NUMBER_OR_NULL.fullmatch(typed) else text


def shipped_recipes() -> dict[str, str]:
    """Each recipe's text, by name."""
    found = sorted(files("simreg.runs.recipes").iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(".yaml"): file.read_text("utf-8")
        for file in found
        if file.name.endswith(".yaml")
    }
