"""The process's environment: what the server sets in it at start-up, and how it is read afterwards."""

import os
from importlib.metadata import distribution
from secrets import token_hex

# litellm reads these as it is imported.
LITELLM_SETTINGS = {
    "LITELLM_MODE": "PRODUCTION",  # Or it loads any .env that it finds.
    "LITELLM_OFFLINE_MODE": "true",  # Or it downloads prices and tokenizers.
    "REPEATED_STREAMING_CHUNK_LIMIT": "100000",  # Or it takes the rule of a table for a model in a loop.
    "LITELLM_RUST": "false",  # Or some calls pass by our limits on a reply.
}

_OPENAI_KEY = "OPENAI_API_KEY"
_HIDDEN_OPENAI_KEY = "BACKSCROLL_OPENAI_API_KEY"
_VIA = "BACKSCROLL_VIA"
_SECRET_ENDINGS = ("_KEY", "_TOKEN", "_SECRET")


def prepare_environment() -> None:
    """Call this on the main thread, before litellm is imported. Workers inherit what it sets.

    A change while other threads run can crash one that is reading, so a second call changes nothing.
    """
    for name, value in LITELLM_SETTINGS.items():
        os.environ.setdefault(name, value)
    os.environ.setdefault(_VIA, f"1.1 backscroll-{token_hex(4)}")
    _choose_tokenizer_folder()
    # litellm falls back on this key for dozens of other providers, which would send it to their servers.
    if _OPENAI_KEY in os.environ:
        os.environ[_HIDDEN_OPENAI_KEY] = os.environ.pop(_OPENAI_KEY)


def via_header() -> str:
    """The Via of our requests, the same in all workers. A request that arrives with it has come in a loop."""
    return os.environ[_VIA]


def variable(name: str) -> str | None:
    """A variable's value, hidden or not. An empty one counts as not set."""
    value = os.environ.get(name)
    if not value and name == _OPENAI_KEY:
        value = os.environ.get(_HIDDEN_OPENAI_KEY)
    return value or None


def secrets() -> list[str]:
    """The values that no error message may show."""
    return [value.strip() for name, value in os.environ.items() if name.endswith(_SECRET_ENDINGS)]


def _choose_tokenizer_folder() -> None:
    """Sets now what litellm would set the first time that it counts tokens, in whichever thread."""
    shipped = distribution("litellm").locate_file("litellm/litellm_core_utils/tokenizers")
    folder = variable("CUSTOM_TIKTOKEN_CACHE_DIR") or str(shipped)
    if variable("TIKTOKEN_CACHE_DIR") != folder:
        os.environ["TIKTOKEN_CACHE_DIR"] = folder
