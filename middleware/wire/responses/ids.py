"""Items' ids. A provider looks an id up in its account, which other tenants may share."""

from hashlib import sha256

from ...support import Json
from .items import kind_of

_OPTIONAL_IDS = ("message", "reasoning", "function_call", "custom_tool_call")


def detach(items: list[Json]) -> list[Json]:
    """Items that stand on their own: without their optional ids, and none that is only an id."""
    return [_without_optional_id(item) for item in items if not needs_lookup(item)]


def needs_lookup(item: Json) -> bool:
    """Whether an item is reasoning that only the provider has."""
    if kind_of(item) != "reasoning" or "id" not in item:
        return False
    return not (item.get("encrypted_content") or item.get("content"))


def with_stand_ins(items: list[Json], tenant: str) -> list[Json]:
    """Items whose required ids are replaced by ones that name nothing at the provider."""
    stand_ins = {item["id"]: _stand_in(item["id"], tenant) for item in items if _needs_stand_in(item)}
    if not stand_ins:
        return items
    return [_rename(item, stand_ins) for item in items]


def restore_items(sent: list[Json], stored: list[Json], as_written: bool) -> list[Json]:
    """A reply's items as the client sent them, with those that it dropped put back in their places."""
    remaining = list(sent)
    pairs: list[tuple[Json | None, Json | None]] = []  # The client's item and ours.
    for ours in stored:
        kinds = [kind_of(item) for item in remaining]
        if kind_of(ours) in kinds:
            position = kinds.index(kind_of(ours))
            pairs += [(item, None) for item in remaining[:position]]
            pairs.append((remaining[position], ours))
            del remaining[: position + 1]
        elif _is_restorable(ours, sent):
            pairs.append((None, ours))
    pairs += [(item, None) for item in remaining]
    if as_written and all(theirs for theirs, _ in pairs):
        return sent
    return [_combine(theirs, ours) for theirs, ours in pairs]


def _is_restorable(item: Json, sent: list[Json]) -> bool:
    """Words and calls are the client's to leave out, and an item that it only moved is not missing."""
    kind = kind_of(item)
    if kind in ("message", "function_call"):
        return False
    return all(kind_of(other) != kind for other in sent)


def _combine(theirs: Json | None, ours: Json | None) -> Json:
    """Reasoning is accepted only beside the items that followed it, so those get their ids back."""
    if not theirs or not ours or not ours.get("id"):
        return theirs or ours or {}
    if kind_of(theirs).endswith("_request"):  # Its answer names it by the id that it has now.
        return theirs
    if isinstance(theirs.get("content"), str):  # A message with an id has to be in the long form.
        part = {"type": "output_text", "text": theirs["content"], "annotations": []}
        return ours | theirs | {"id": ours["id"], "content": [part]}
    return theirs | {"id": ours["id"]}


def _is_bound_to_id(item: Json) -> bool:
    return bool(item.get("encrypted_content"))


def _has_optional_id(item: Json) -> bool:
    kind = kind_of(item)
    return kind in _OPTIONAL_IDS or (kind.endswith("_call_output") and "call_id" in item)


def _without_optional_id(item: Json) -> Json:
    if "id" not in item or _is_bound_to_id(item) or not _has_optional_id(item):
        return item
    return {key: value for key, value in item.items() if key != "id"}


def _needs_stand_in(item: Json) -> bool:
    if not item.get("id") or kind_of(item) == "item_reference":
        return False
    return not (_is_bound_to_id(item) or _has_optional_id(item))


def _stand_in(item_id: str, tenant: str) -> str:
    prefix = item_id.partition("_")[0][:8]
    return f"{prefix}_{sha256(ascii((tenant, item_id)).encode()).hexdigest()[:48]}"


def _rename(item: Json, stand_ins: dict[str, str]) -> Json:
    renamed = dict(item)
    for key in ("id", "approval_request_id"):
        if isinstance(item.get(key), str) and item[key] in stand_ins:
            renamed[key] = stand_ins[item[key]]
    return renamed
