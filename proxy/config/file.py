"""Reads YAML, with ${VAR} from the environment. Errors give a line's number: its text may hold a key."""

import re
from typing import Any

import yaml

from middleware.errors import ConfigError

from .environment import variable

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)(:[-?][^}]*)?\}")


class _Loader(yaml.SafeLoader):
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
        return _expand(yaml.load(data, _Loader), "")
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise ConfigError(
            f'{place}{error.problem}. Indent with spaces, and quote "*" and "${{VAR}}".'
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise ConfigError("cannot be read as YAML. Save it as plain UTF-8 text.") from None


def _expand(value: Any, place: str) -> Any:
    def substitute(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[3]:
            raise ConfigError(f"{place}: write ${{{match[2]}}} alone. A variable cannot have a default.")
        if not (found := variable(match[2])):
            raise ConfigError(
                f"{place}: the environment variable {match[2]} is not set. Set it, or remove the setting."
            )
        return found

    if isinstance(value, dict):
        return {key: _expand(item, f"{place}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, place) for item in value]
    return _VARIABLE.sub(substitute, value) if isinstance(value, str) else value
