"""What may name a tenant, a user and a conversation."""

import re
from hashlib import blake2b

from starlette.types import Scope

from ..errors import ApiError
from ..stores import Key

DEFAULT_TENANT = "default"
NO_TENANT = ""  # No caller can have it. It owns the logs of vectors.
MAX_NAME = 256  # Bytes.

_NOTE = "\x01note "  # No conversation's id can start so.

is_unfilled = re.compile(rb"\{\{\w+\}\}").fullmatch
"""Whether a header is a template that its client failed to fill in. As an id, it would be everyone's."""


def check_tenant(name: object) -> str:
    """Raises ValueError, since a tenant's name comes from the operator and never from a client."""
    if not isinstance(name, str) or not 0 < len(name.encode()) <= MAX_NAME:
        raise ValueError(f"a tenant's name must be 1 to {MAX_NAME} bytes")
    return name


def check_id(raw: bytes) -> str:
    """A conversation's id as text. Raises ApiError."""
    return _checked(raw, "A conversation id (X-Conversation-Id)", "invalid_conversation_id")


def check_turn_id(raw: bytes) -> str:
    """The id of a conversation that a model is to be given. Raises ApiError.

    One that is already stored under an unfilled template can still be read, exported and deleted.
    """
    if is_unfilled(raw):
        message = "A conversation id (X-Conversation-Id) is a template that was not filled in."
        raise ApiError(400, message, "invalid_conversation_id")
    return check_id(raw)


def check_user(raw: bytes) -> str:
    """A user's id as text. Raises ApiError."""
    if is_unfilled(raw):
        raise ApiError(400, "A user id (X-User-Id) is a template that was not filled in.", "invalid_user_id")
    return _checked(raw, "A user id (X-User-Id)", "invalid_user_id")


def user_in(scope: Scope, header: bytes = b"x-user-id") -> str:
    """The user that a request's header names, or "" if it has none. Raises ApiError."""
    users = {check_user(value) for name, value in scope["headers"] if name == header}
    if len(users) > 1:
        raise ApiError(400, "The request names two different users.", "invalid_user_id")
    return users.pop() if users else ""


def note_key(tenant: str, user: str) -> Key:
    """A user's note is a log among their conversations, so it is listed, moved and erased with them."""
    return Key(tenant, _NOTE + blake2b(user.encode(), digest_size=20).hexdigest())


def is_note(log_id: str) -> bool:
    return log_id.startswith(_NOTE)


def _checked(raw: bytes, what: str, code: str) -> str:
    if not raw.strip() or len(raw) > MAX_NAME:
        raise ApiError(400, f"{what} must be 1 to {MAX_NAME} bytes and not blank.", code)
    has_controls = min(raw.replace(b"\t", b" ")) < 32 or 127 in raw
    if has_controls or raw != raw.strip():
        raise ApiError(400, f"{what} must fit in a header, with no control characters or outer spaces.", code)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise ApiError(400, f"{what} must be UTF-8.", code) from None
