"""The line between what we translate into chat ourselves, and what we leave to others."""

from typing import Any

import msgspec

from ...support import Json
from ..formats import Untranslatable


class Known(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """An object, with every field that it may have."""


def known(value: Json, shape: Any) -> Any:
    """The value as a `shape`, or Untranslatable. A null says nothing, whatever its name."""
    try:
        return msgspec.convert(without_nulls(value), shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Untranslatable(str(error)[:300]) from error


def without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
