"""Reads the config's YAML. Errors give a line's number, and never its text, which may hold a key."""

from typing import Any

import yaml

from middleware.errors import ConfigError

from .variables import expand

_USUAL_REMEDY = 'Use plain spaces, not tabs or no-break ones, and quote "*" and "${VAR}".'


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, and reads every key as text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise ConfigError(
                        f"line {key.start_mark.line + 1}: `{key.value}` is given twice. Keep one."
                    )
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"  # A route may be called `no` or `4.10`.
        return super().construct_mapping(node, deep)


def read_yaml(data: bytes) -> Any:
    try:
        return expand(yaml.load(data, _Loader), "")
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise ConfigError(f"{place}{error.problem}. {_USUAL_REMEDY}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise ConfigError("cannot be read as YAML. Save it as plain UTF-8 text.") from None
