"""What may name a tenant and a conversation."""

from ..errors import ApiError

DEFAULT_TENANT = "default"
NO_TENANT = ""  # No caller can have it. It owns the logs that are not conversations.
MAX_NAME = 256  # Bytes.


def check_tenant(name: object) -> str:
    """Raises ValueError, since a tenant's name comes from the operator and never from a client."""
    if not isinstance(name, str) or not 0 < len(name.encode()) <= MAX_NAME:
        raise ValueError(f"a tenant's name must be 1 to {MAX_NAME} bytes")
    return name


def check_id(raw: bytes) -> str:
    """A conversation's id as text. Raises ApiError."""
    if not raw.strip() or len(raw) > MAX_NAME:
        raise _invalid_id(f"must be 1 to {MAX_NAME} bytes and not blank")
    has_controls = min(raw.replace(b"\t", b" ")) < 32 or 127 in raw
    if has_controls or raw != raw.strip():
        raise _invalid_id("must fit in a header, with no control characters or outer spaces")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise _invalid_id("must be UTF-8") from None


def _invalid_id(problem: str) -> ApiError:
    return ApiError(400, f"A conversation id (X-Conversation-Id) {problem}.", "invalid_conversation_id")
