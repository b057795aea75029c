"""Fills a config's values from the environment: `${NAME}`, and LiteLLM's `os.environ/NAME`."""

import re
from typing import Any

from middleware.errors import ConfigError

from .environment import variable

_BRACED = re.compile(r"\$(?P<escape>\$?)\{(?P<name>\w+)(?P<default>:?[-?][^}]*)?\}")
_LITELLM = re.compile(r"os\.environ/(?P<name>\S+)", re.IGNORECASE)
# Other tools' spellings. Taken literally, one would be sent as a key, or be a key that anyone can guess.
_FOREIGN = re.compile(
    r"""\$[A-Z_][A-Z0-9_]* | %[A-Z_][A-Z0-9_]*% | \$\([A-Z_][A-Z0-9_]*\) | \$?\{?env[:./]\w+\}?
    | \$?\{\{.*\}\} | \$\{\s.*\} | os\.(environ|getenv)\W.* | process\.env\..*""",
    re.VERBOSE,
)
_FREE_TEXT = (".system", ".prompt", ".instructions", ".stop")


def expand(value: Any, place: str) -> Any:
    """The value with its variables filled in, at any depth. `place` is its path, for messages."""
    if isinstance(value, dict):
        return {key: expand(item, f"{place}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, place) for item in value]
    if not isinstance(value, str):
        return value
    if whole := _LITELLM.fullmatch(value.strip()):
        return _required(whole["name"], place)
    if _FOREIGN.fullmatch(value.strip()) and not place.lower().endswith(_FREE_TEXT):
        raise ConfigError(f'{place}: to read a variable, write "${{NAME}}" or os.environ/NAME.')
    return _BRACED.sub(lambda match: _substitute(match, place), value)


def _substitute(match: re.Match[str], place: str) -> str:
    if match["escape"]:
        return match[0].removeprefix("$")
    if match["default"]:
        raise ConfigError(f"{place}: write ${{{match['name']}}} alone. A variable cannot have a default.")
    return _required(match["name"], place)


def _required(name: str, place: str) -> str:
    value = variable(name)
    if value is None:
        raise ConfigError(
            f"{place}: the environment variable {name} is not set. Set it, or remove the setting."
        )
    return value
