"""Safe YAML in which a repeated key is an error, and `no`, `yes`, `on` and `off` are words."""

from collections.abc import Hashable
from typing import Any

import yaml

from simreg.errors import InputError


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


# They stay text, as a label or a folder needs; the schema turns them into booleans where it wants one.
for _tag in ("bool", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
