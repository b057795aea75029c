"""Turns settings, as people type them, into typed values, or into one message that says what to mend."""

import difflib
import re
from typing import Any

import msgspec
from msgspec import inspect

from ..errors import ConfigError

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def convert(value: Any, shape: Any, place: str = "") -> Any:
    """The value as the type `shape`. `place` is its path among the settings, for a ConfigError."""
    return _convert(value, inspect.type_info(shape), place)


def parse_duration(value: str | float, place: str) -> float:
    """The seconds in a number, or in a text such as "15m"."""
    match = re.fullmatch(r"(?P<count>\d+(?:\.\d+)?) ?(?P<unit>[smhdw]?)", str(value).strip().lower())
    if not match or float(match["count"]) == 0:
        raise ConfigError(f"{place}: expected a time above zero, such as 90s, 15m, 12h or 30d.")
    return float(match["count"]) * _SECONDS_IN[match["unit"]]


def _convert(value: Any, kind: inspect.Type, place: str) -> Any:
    """One value, by its type. Errors never repeat a free-form value: it may be a key or a password."""
    match kind:
        case inspect.UnionType(types=types):
            if value is None and kind.includes_none:
                return None
            return _convert(value, _member_for(value, types), place)
        case inspect.StructType():
            return _struct(_mapping(value, place), kind, place)
        case inspect.DictType(value_type=inspect.AnyType()):
            return _mapping(value, place)
        case inspect.DictType(value_type=inner):
            return {
                key: _convert(item, inner, f"{place}.{key}") for key, item in _mapping(value, place).items()
            }
        case inspect.ListType(item_type=inner):
            return [_convert(item, inner, f"{place}[{index}]") for index, item in enumerate(_list(value))]
        case inspect.LiteralType(values=values):
            return _choose(value, [str(choice) for choice in values], place, "value")
        case inspect.StrType() if isinstance(value, str):
            return value
        case inspect.StrType():
            raise ConfigError(f"{place}: expected text. Put the value in quotes.")
        case inspect.IntType():
            return _whole_number(value, kind, place)
        case inspect.BoolType():
            return _scalar(value, bool, place, "true or false")
    return value


def _struct(given: dict[str, Any], kind: inspect.StructType, place: str) -> Any:
    fields = {field.encode_name: field for field in kind.fields}
    values: dict[str, Any] = {}
    for key, value in given.items():
        name = _choose(key, list(fields), place or "top level", "key")
        inner = f"{place}.{name}".lstrip(".")
        field = fields[name]
        if field.name in values:
            raise ConfigError(f"{inner}: given twice. Keep one.")
        values[field.name] = _convert(value, field.type, inner)
    for field in kind.fields:
        if field.required and field.name not in values:
            raise ConfigError(f"{place}: needs `{field.name}`.")
    try:
        return kind.cls(**values)
    except ValueError as error:
        raise ConfigError(f"{place}: {error}.") from None


def _choose(word: Any, choices: list[str], place: str, what: str) -> str:
    """The choice that a word spells, in any letter case and with `-` or a space for `_`."""
    name = re.sub(r"[- ]", "_", str(word).strip().lower())
    if name in choices:
        return name
    near = difflib.get_close_matches(name, choices, n=1)
    remedy = f"Did you mean `{near[0]}`?" if near else f"Use one of: {', '.join(choices)}."
    raise ConfigError(f"{place}: unknown {what} `{word}`. {remedy}")


def _member_for(value: Any, types: tuple[inspect.Type, ...]) -> inspect.Type:
    """The member of a union to read a value as: its float for a number, and otherwise its first."""
    if isinstance(value, int | float):
        for kind in types:
            if isinstance(kind, inspect.FloatType):
                return kind
    return types[0]


def _mapping(value: Any, place: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ConfigError(f"{place or 'top level'}: expected `key: value` pairs.")
    return {str(key): item for key, item in value.items()}


def _list(value: Any) -> list[Any]:
    """A single value stands for a list of one."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _whole_number(value: Any, kind: inspect.IntType, place: str) -> int:
    number: int = _scalar(value, int, place, "a whole number")
    least = kind.ge if kind.gt is None else kind.gt + 1
    too_small = least is not None and number < least
    too_large = kind.le is not None and number > kind.le
    if too_small or too_large:
        upper_bound = "" if kind.le is None else f" and at most {kind.le}"
        raise ConfigError(f"{place}: must be at least {least}{upper_bound}.")
    return number


def _scalar(value: Any, shape: type, place: str, expected: str) -> Any:
    if isinstance(value, str):
        value = value.strip()
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError:
        raise ConfigError(f"{place}: expected {expected}.") from None
