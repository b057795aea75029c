"""A route's `pass`: the client's headers and fields that go to the provider as they came.

Whatever is named here, every caller may set. So the names that could change where a request goes, whose
account it uses, or how a LiteLLM gateway behind us treats it are refused.
"""

from fnmatch import fnmatchcase

from msgspec import Struct

from middleware.wire import MESSAGES_OUT, OPENAI_FIELDS

from ..providers.fields import HINTS, could_steer
from .params import remedy_for
from .values import is_header_name

# Patterns are matched in lower case, with `_` for `-`.
_CREDENTIALS = """*authorization* *authentication* auth_* *_auth *_auth_* *oauth* *cookie* key *_key *apikey*
    token *_token *secret* *password* *credential* *signature* *jwt* *identity* *organization* *project
    *project_id *account_id x_amz_*"""
_ADDRESSES = "host *_host url *_url *_uri *_base *_endpoint *forwarded* x_real_ip *proxy* *_override"
_OF_A_CONNECTION = """accept accept_encoding connection content_* expect keep_alive te trailer
    transfer_encoding upgrade via"""
_LITELLM_HEADERS = "x_litellm_*timeout x_litellm_*retries x_litellm_*callbacks x_litellm_model x_mcp_*"
# Beside those that a client's fields and a route's `params` are kept from anyway.
_LITELLM_FIELDS = """_* *litellm* anthropic_* github_copilot_* bedrock_* token_exchange_* use_* allow_*
    allowed_response_* disable_* fake_* prompt_* *_prompt_value *_prompt_dict *_continue_message *_header
    *_handler* *_version retry_* fallback_* stream_* model_* *_response *_session client logger_fn"""
# litellm knows these too, but they are what a gateway lets each request choose.
_FOR_A_GATEWAY = ("guardrails", "tags", "provider", "no-log")


class Passed(Struct, frozen=True):
    """The names of what passes. Those of headers are in lower case."""

    headers: list[str] = []
    fields: list[str] = []

    def __post_init__(self) -> None:
        self.headers[:] = [name.strip().lower() for name in self.headers]
        for name in self.headers:
            if problem := _problem_with_header(name):
                raise ValueError(f"`headers` cannot name `{name}`: {problem}")
        self.fields[:] = [name.strip() for name in self.fields]
        for name in self.fields:
            if problem := _problem_with_field(name):
                raise ValueError(f"`fields` cannot name `{name}`: {problem}")


def _problem_with_header(name: str) -> str | None:
    if not is_header_name(name) or "*" in name:
        return "give each header's whole name"
    if _matches(name, _OF_A_CONNECTION):
        return "it belongs to one connection"
    if _matches(name, _LITELLM_HEADERS):
        return "it is one of litellm's own settings"
    return _problem_with_either(name)


def _problem_with_field(name: str) -> str | None:
    if not name or "*" in name or "." in name:
        return "give the whole name of each top-level field"
    if name in _FOR_A_GATEWAY or name in HINTS:
        return None
    if name in OPENAI_FIELDS or name in MESSAGES_OUT.fields:
        return "it is part of the API, and needs no naming"
    if problem := _problem_with_either(name):
        return problem
    if could_steer(name.lower()) or remedy_for(_plain(name)) or _matches(name, _LITELLM_FIELDS):
        return "it steers a request, or is one of litellm's own settings"
    return None


def _problem_with_either(name: str) -> str | None:
    if _matches(name, _CREDENTIALS):
        return "it may hold a credential, or choose an account"
    if _matches(name, _ADDRESSES):
        return "it may hold an address"
    return None


def _matches(name: str, patterns: str) -> bool:
    return any(fnmatchcase(_plain(name), pattern) for pattern in patterns.split())


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")
