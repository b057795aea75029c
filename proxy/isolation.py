"""Keeps tenants that share a provider account from reaching what the provider keeps for each other."""

from middleware.errors import ApiError
from middleware.support.json import Json
from middleware.wire.responses import RESPONSES, detach, input_items
from middleware.wire.responses.items import kind_of


def isolate(body: Json, has_memory: bool) -> Json:
    """A Responses request that names nothing that another response left at the provider."""
    for tool in body.get("tools") or ():
        inner = tool.get("environment")
        if isinstance(tool.get("container"), str) or (isinstance(inner, dict) and "container_id" in inner):
            raise _refused("A container's id")
    if has_memory:  # Then ids are resolved in our own store.
        return body
    if RESPONSES.previous(body):
        raise _refused("`previous_response_id` without a conversation")
    items = input_items(body)
    if RESPONSES.references(body) or any(
        kind_of(item) == "reasoning" and not detach([item]) for item in items
    ):
        raise _refused("A reference to an item without a conversation")
    return body | {"input": detach(items)} if isinstance(body.get("input"), list) else body


def _refused(what: str) -> ApiError:
    return ApiError(400, f"{what} cannot be used here, where tenants share a provider key.", "unsupported")
