"""Turns settings, as people type them, into typed values, or into one message that says what to mend."""

import difflib
import re
from typing import Any

import msgspec
from msgspec import inspect

from ..errors import ConfigError

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def convert(value: Any, shape: Any, place: str = "") -> Any:
    return _convert(value, inspect.type_info(shape), place)


def parse_duration(value: str | float, place: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw]?)", str(value).strip().lower())
    if not match or not float(match[1]):
        raise ConfigError(f"{place}: expected a time above zero, such as 90s, 15m, 12h or 30d.")
    return float(match[1]) * _UNITS[match[2]]


def _convert(value: Any, kind: inspect.Type, place: str) -> Any:
    """Errors never repeat a free-form value: it may be a key or a password."""
    match kind:
        case inspect.UnionType(types=types):
            if value is None and kind.includes_none:
                return None
            return _convert(value, _likeliest(value, types), place)
        case inspect.StructType():
            return _struct(_mapping(value, place), kind, place)
        case inspect.DictType(value_type=inspect.AnyType()):
            return _mapping(value, place)
        case inspect.DictType(value_type=inner):
            return {
                key: _convert(item, inner, f"{place}.{key}") for key, item in _mapping(value, place).items()
            }
        case inspect.ListType(item_type=inner):
            items = value if isinstance(value, list) else [] if value is None else [value]
            return [_convert(item, inner, f"{place}[{index}]") for index, item in enumerate(items)]
        case inspect.LiteralType(values=values):
            return _choose(value, [str(choice) for choice in values], place, "value")
        case inspect.StrType() if isinstance(value, str):
            return value
        case inspect.StrType():
            raise ConfigError(f"{place}: expected text. Put the value in quotes.")
        case inspect.IntType(gt=above, ge=least, le=most):
            least = least if above is None else above + 1
            number = _scalar(value, int, place, "a whole number")
            if (least is not None and number < least) or (most is not None and number > most):
                raise ConfigError(
                    f"{place}: must be at least {least}" + (f" and at most {most}." if most else ".")
                )
            return number
        case inspect.BoolType():
            return _scalar(value, bool, place, "true or false")
    return value


def _struct(given: dict[str, Any], kind: inspect.StructType, place: str) -> Any:
    fields = {field.name: field for field in kind.fields}
    values: dict[str, Any] = {}
    for key, value in given.items():
        name = _choose(key, list(fields), place or "top level", "key")
        inner = f"{place}.{name}".lstrip(".")
        if name in values:
            raise ConfigError(f"{inner}: given twice. Keep one.")
        values[name] = _convert(value, fields[name].type, inner)
    for field in kind.fields:
        if field.required and field.name not in values:
            raise ConfigError(f"{place}: needs `{field.name}`.")
    try:
        return kind.cls(**values)
    except ValueError as error:
        raise ConfigError(f"{place}: {error}.") from None


def _choose(word: Any, choices: list[str], place: str, what: str) -> str:
    if (name := re.sub(r"[- ]", "_", str(word).strip().lower())) in choices:
        return name
    near = difflib.get_close_matches(name, choices, n=1)
    remedy = f"Did you mean `{near[0]}`?" if near else f"Use one of: {', '.join(choices)}."
    raise ConfigError(f"{place}: unknown {what} `{word}`. {remedy}")


def _likeliest(value: Any, types: tuple[inspect.Type, ...]) -> inspect.Type:
    numeric = isinstance(value, int | float)
    return next((kind for kind in types if isinstance(kind, inspect.FloatType) and numeric), types[0])


def _mapping(value: Any, place: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise ConfigError(f"{place or 'top level'}: expected `key: value` pairs.")
    return {str(key): item for key, item in (value or {}).items()}


def _scalar(value: Any, shape: type, place: str, expected: str) -> Any:
    try:
        return msgspec.convert(value.strip() if isinstance(value, str) else value, shape, strict=False)
    except msgspec.ValidationError:
        raise ConfigError(f"{place}: expected {expected}.") from None
