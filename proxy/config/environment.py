"""The process's environment, from which we hide OpenAI's key.

litellm falls back on OPENAI_API_KEY for dozens of other providers, which would send it to their servers.
"""

import os

_OPENAI_KEY = "OPENAI_API_KEY"
_HIDDEN = "BACKSCROLL_OPENAI_API_KEY"


def variable(name: str) -> str | None:
    return os.environ.get(name) or (os.environ.get(_HIDDEN) if name == _OPENAI_KEY else None)


def hide_openai_key() -> None:
    if _OPENAI_KEY in os.environ:
        os.environ[_HIDDEN] = os.environ.pop(_OPENAI_KEY)


def secrets() -> list[str]:
    return [
        value.strip() for name, value in os.environ.items() if name.endswith(("_KEY", "_TOKEN", "_SECRET"))
    ]
