"""The process's environment, from which we hide OpenAI's key.

litellm falls back on OPENAI_API_KEY for dozens of other providers, which would send it to their servers.
"""

import os

_OPENAI_KEY = "OPENAI_API_KEY"
_HIDDEN = "BACKSCROLL_OPENAI_API_KEY"
_SECRET_ENDINGS = ("_KEY", "_TOKEN", "_SECRET")


def variable(name: str) -> str | None:
    """A variable's value, hidden or not. An empty one counts as not set."""
    value = os.environ.get(name)
    if not value and name == _OPENAI_KEY:
        value = os.environ.get(_HIDDEN)
    return value or None


def hide_openai_key() -> None:
    if _OPENAI_KEY in os.environ:
        os.environ[_HIDDEN] = os.environ.pop(_OPENAI_KEY)


def secrets() -> list[str]:
    """The values that no error message may show."""
    return [value.strip() for name, value in os.environ.items() if name.endswith(_SECRET_ENDINGS)]
