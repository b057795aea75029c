"""Keeps what is the operator's out of the errors that providers and litellm write."""

import re

from middleware.errors import ApiError

from ..config.environment import secrets

_SHORTEST_KEY = 8  # A shorter value could be part of any message.
_WORDS_IN_A_QUOTE = 3
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")

_words = re.compile(r"\w+").findall


def without_keys(error: ApiError, api_key: str | None) -> ApiError:
    """An error with any key blanked out. Some providers quote the key that they refuse."""
    shown = str(error.error)
    keys = [api_key or "", *secrets()]
    leaked = [key for key in keys if len(key) >= _SHORTEST_KEY and key in shown]
    if not leaked:
        return error
    message = str(error)
    for key in leaked:
        message = message.replace(key, "[key]")
    return ApiError(error.status, message, headers=error.headers)


def without_quotes_of(error: ApiError, system_prompt: str) -> ApiError:
    """An error with no text, if it quotes the prompt. A request may be refused before its key is checked."""
    secret = _words(system_prompt)
    length = min(_WORDS_IN_A_QUOTE, len(secret))
    shown = _words(_ESCAPED_SPACE.sub(" ", str(error.error)))
    if _phrases(secret, length).isdisjoint(_phrases(shown, length)):
        return error
    message = "The request was refused. The reason is withheld until a provider has accepted this key."
    return ApiError(error.status, message, headers=error.headers)


def _phrases(words: list[str], length: int) -> set[tuple[str, ...]]:
    return {tuple(words[start : start + length]) for start in range(len(words) - length + 1)}
