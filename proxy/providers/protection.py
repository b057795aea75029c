"""Request fields that ask for protection: a guardrail, a content filter, or privacy.

A client that sends one relies on it. So where we do not pass it on, we refuse the request.
"""

import re
from collections.abc import Iterator

from middleware.errors import ApiError
from middleware.support import Json

MAX_FIELDS = 10_000

_PROTECTIVE_NAME = re.compile(
    r"""guard | moderation | safety_?setting | safe_?(prompt|mode) | safety_?mode | content_?(filter|policy)
    | shield | model_?armor | (^|_)pii | redact | ^policies$ | no[-_](log|store) | turn_off_message_logging
    | ^zdr$ | zero_?data_?retention | data_?(collection|residency) | inference_?geo | allowed_model_region
    | disallow_?prompt_?training""",
    re.IGNORECASE | re.VERBOSE,
)
_ASKS_FOR_NOTHING: tuple[object, ...] = (None, False, "", [], {}, "allow")
_DEEPEST = 3  # As in `extra_body.metadata.guardrails`.

# A LiteLLM gateway adds these to the checks that it runs anyway.
_GATEWAY_CHECKS = ("guardrails", "policies")


def is_protective(name: str) -> bool:
    return _PROTECTIVE_NAME.search(name) is not None


def check_field_count(fields: Json) -> None:
    """Raises ApiError for an object so wide that looking at each name would hold up other requests."""
    if len(fields) > MAX_FIELDS:
        raise _too_many_fields()


def names_gateway_checks(name: str, value: object) -> bool:
    """Whether a field only names checks. Any other form can carry settings that weaken one."""
    if name not in _GATEWAY_CHECKS or not isinstance(value, list):
        return False
    return all(isinstance(check, str) for check in value)


def refuse_protection(dropped: Json) -> None:
    """Raises ApiError if any of the fields that will not be passed on asks for protection."""
    for path in _protective_paths(dropped):
        message = (
            f"`{path[:100]}` asks for protection that this route cannot pass on. Remove it, and set the "
            "protection at the provider or in the route's `params`. A litellm_proxy/ route passes "
            "`guardrails` and `policies`, as top-level lists of names."
        )
        raise ApiError(400, message, "unsupported")


def with_route_body(fields: Json, extra_body: Json) -> Json:
    """A client's fields under its route's `params.extra_body`, which must not replace a protection."""
    replaced = {name: value for name, value in fields.items() if extra_body.get(name, value) != value}
    refuse_protection(replaced)
    return fields | extra_body


def _nested_fields(fields: Json, depth: int, parent: str = "") -> Iterator[tuple[str, str, object]]:
    """The parent's path, the name and the value of each field, and of those inside it."""
    for name, value in fields.items():
        yield parent, name, value
        if isinstance(value, dict) and depth > 1:
            yield from _nested_fields(value, depth - 1, f"{parent}{name[:100]}.")


def _protective_paths(fields: Json) -> Iterator[str]:
    for count, (parent, name, value) in enumerate(_nested_fields(fields, _DEEPEST), 1):
        if count > MAX_FIELDS:
            raise _too_many_fields()
        if value not in _ASKS_FOR_NOTHING and is_protective(name):
            yield parent + name


def _too_many_fields() -> ApiError:
    message = f"The request has more than {MAX_FIELDS:,} fields in its body, `metadata` or unknown fields."
    return ApiError(400, message, "too_many_fields")
