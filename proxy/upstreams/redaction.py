"""Keeps what is the operator's out of the errors that providers and litellm write."""

import re
from collections.abc import Iterator

from middleware.errors import ApiError
from middleware.support import Json

from ..config.environment import secrets
from .endpoint import Endpoint

_NAMES_A_KEY = re.compile("key|token|secret|password|auth|cookie", re.IGNORECASE)
_WORDS_IN_A_QUOTE = 3
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")

_words = re.compile(r"\w+").findall


def keys_of(endpoint: Endpoint) -> list[str]:
    """The credentials that a call to an endpoint may carry."""
    return [endpoint.api_key or "", *_keys_in(endpoint.params), *secrets()]


def without_quotes_of(error: ApiError, system_prompt: str) -> ApiError:
    """An error with no text, if it quotes the prompt. For a user's token, or an unchecked key."""
    secret = _words(system_prompt)
    length = min(_WORDS_IN_A_QUOTE, len(secret))
    shown = _words(_ESCAPED_SPACE.sub(" ", str(error.error)))
    if _phrases(secret, length).isdisjoint(_phrases(shown, length)):
        return error
    message = "The request was refused. The reason is withheld from this key, as it quotes the system prompt."
    return ApiError(error.status, message, headers=error.headers)


def _phrases(words: list[str], length: int) -> set[tuple[str, ...]]:
    return {tuple(words[start : start + length]) for start in range(len(words) - length + 1)}


def _keys_in(settings: Json) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _keys_in(value)
        elif isinstance(value, str) and _NAMES_A_KEY.search(str(name)):
            yield from value.split()  # A provider may quote it without its "Bearer".
