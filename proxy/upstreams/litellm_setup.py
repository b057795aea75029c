"""All that we change in litellm. Tests fail if an upgrade undoes any of it: see test_litellm_contract.py."""

import logging
from functools import cache
from typing import Any

import litellm
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

from .litellm_http import create_transport

_LOGGERS = ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy")


@cache
def set_up_litellm() -> None:
    litellm.suppress_debug_info = True
    litellm.disable_streaming_logging = True
    for name in _LOGGERS:  # Its warnings can quote messages.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    AsyncHTTPHandler.create_aiohttp_transport = staticmethod(create_transport)
    _keep_refusals()


def _keep_refusals() -> None:
    """litellm drops a chunk that holds only the text of a refusal, taking it for an empty one."""
    has_content = litellm.CustomStreamWrapper.is_chunk_non_empty

    def has_content_or_refusal(
        stream: Any, completion_obj: Any, model_response: Any, response_obj: Any
    ) -> bool:
        if has_content(stream, completion_obj, model_response, response_obj):
            return True
        return bool(getattr(model_response.choices[0].delta, "refusal", None))

    litellm.CustomStreamWrapper.is_chunk_non_empty = has_content_or_refusal
