"""The settings that change with each request, such as `user`, and that one template has to serve.

litellm is asked twice, with a low and a high value for each. If its two bodies differ only by those values,
then it merely copies them, and the places where it does are holes that a request's own values can fill.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from middleware.support import Json

from .way import NotKnown

Path = tuple[str, ...]  # The keys that lead to a value.
Holes = dict[Path, Path]  # For each place in litellm's body, the setting that it is copied from.

_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_LABELS = ("user", "safety_identifier", "prompt_cache_key", "previous_response_id")
_MAY_VARY = frozenset((*_LIMITS, *_LABELS, "metadata"))
_LONGEST_LABEL = 64

# litellm takes a closer look at other labels: some providers must not get an address or a phone number.
_is_plain_label = re.compile(rf"(?=.*[a-zA-Z])[\w-]{{1,{_LONGEST_LABEL}}}", re.ASCII).fullmatch


class Varying(NamedTuple):
    """One setting of a request, and two values that litellm would treat alike only if it does this one."""

    own: str | int
    low: str | int
    high: str | int


def varying_in(body: Json) -> dict[Path, Varying]:
    found: dict[Path, Varying] = {}
    if _MAY_VARY.isdisjoint(body):
        return found
    limits = [name for name in _LIMITS if name in body]
    if len(limits) == 1:  # litellm may weigh two against each other.
        limit = body[limits[0]]
        if isinstance(limit, int) and limit > 1:
            low = 1 << (limit.bit_length() - 1)  # A narrow range seldom spans a limit of the model's.
            found[limits[0],] = Varying(limit, low, 2 * low - 1)
    for path, label in _labels(body):
        if isinstance(label, str) and _is_plain_label(label):
            low_label = f"a{len(found)}"
            found[path] = Varying(label, low_label, low_label.ljust(_LONGEST_LABEL, "z"))
    return found


def with_values(fields: Json, values: dict[Path, Any]) -> Json:
    """A copy with these values in their places."""
    fields = dict(fields)
    for (name, *deeper), value in values.items():
        fields[name] = with_values(fields[name], {tuple(deeper): value}) if deeper else value
    return fields


def holes_between(low: Any, high: Any, varying: dict[Path, Varying], place: Path = ()) -> Holes:
    """Where litellm's two bodies differ. Raises NotKnown for a difference that is not a plain copy."""
    if low == high:
        return {}
    if isinstance(low, dict) and isinstance(high, dict) and low.keys() == high.keys():
        holes: Holes = {}
        for name in low:
            holes |= holes_between(low[name], high[name], varying, (*place, name))
        return holes
    for path, setting in varying.items():
        if (low, high) == (setting.low, setting.high):
            return {place: path}
    raise NotKnown


def _labels(body: Json) -> Iterator[tuple[Path, Any]]:
    for name in _LABELS:
        if name in body:
            yield (name,), body[name]
    if isinstance(metadata := body.get("metadata"), dict):
        for name, value in metadata.items():
            yield ("metadata", name), value
