"""The calls of OpenAI's API that have no memory, and pass to a provider much as they came.

A path that is not here reaches no provider: the operator's key also opens fine-tuning, webhooks and an
organisation's settings, and can make further keys.
"""

import re
from typing import Literal

from middleware.support import Json, word_set
from middleware.wire import RESPONSES_OUT

from .ways import RELAYED_PROVIDERS

PROVIDERS = (*RELAYED_PROVIDERS, "text-completion-openai")  # Those that we can send these calls to.

COMPACT = "/responses/compact"

# These run a model, and leave nothing behind that a later call could reach.
_TO_A_MODEL = word_set(f"""/completions /moderations /images/generations /images/edits /images/variations
    /audio/speech /audio/transcriptions /audio/translations {COMPACT}""")
# What OpenAI uses if a call names no model. We need to know, to find the route.
DEFAULT_MODELS = {"/moderations": "omni-moderation-latest", "/images/variations": "dall-e-2"}

# These reach what the provider keeps for an account, and so does every path below them.
_NAME = r"/\w[\w.:=+@-]*"
_TO_WHAT_IS_KEPT = re.compile(
    rf"/(files|uploads|batches|vector_stores|containers|skills|videos)({_NAME})*"
    rf"|/(responses|chat/completions)({_NAME})+",
    re.ASCII,
)

# The fields that these calls define. As with chat, a LiteLLM gateway gets no others.
FORM_FIELDS = word_set("""background chunking_strategy complexity data default encrypted_edit_state
    expires_after file file_id files frame_count frame_duration_ms image images include input_fidelity
    input_reference keywords known_speaker_names known_speaker_references language languages markup mask
    model moderation n name output_compression output_format partial_images previous_request_id prompt
    purpose quality response_format safety_identifier seconds size store stream svg temperature
    timestamp_granularities user video""")
JSON_FIELDS = FORM_FIELDS | RESPONSES_OUT.fields
JSON_FIELDS |= word_set("""attributes best_of bytes completion_window default_version description echo
    endpoint file_ids filename filters frequency_penalty input_file_id logit_bias logprobs max_num_results
    max_tokens md5 memory_limit mime_type network_policy output_expires_after part_ids presence_penalty
    query ranking_options rewrite_query seed skills speed stop stream_format style suffix voice""")
QUERY_FIELDS = word_set("""after before filter include include_obfuscation limit metadata model name order
    purpose starting_after stream variant""")
CLIENT_HEADERS = (b"accept", b"openai-beta")  # They are part of the API.


def kind_of(method: str, path: str) -> Literal["model", "kept"] | None:
    """What a call reaches, or None if it is not one that passes. `path` follows /v1."""
    if path in _TO_A_MODEL:
        return "model" if method == "POST" else None
    if path == "/chat/completions" and method == "GET":
        return "kept"
    if method in ("GET", "POST", "DELETE") and _TO_WHAT_IS_KEPT.fullmatch(path):
        return "kept"
    return None


def route_headers(params: Json) -> dict[str, str]:
    """The headers that litellm would make of a route's `params`."""
    given = params.get("headers", {}) | params.get("extra_headers", {})
    if organization := params.get("organization"):
        given["openai-organization"] = organization
    return {str(name).lower(): str(value) for name, value in given.items()}
