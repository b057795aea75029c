"""Which providers can be reached without litellm's work on each request."""

from middleware.support import Json, word_set
from middleware.wire import OPENAI_FIELDS

from .fields import TUNING

RELAYED_PROVIDERS = ("openai", "litellm_proxy")  # They speak OpenAI's protocol.
# So do these, but each has quirks that litellm knows.
COMPATIBLE_PROVIDERS = word_set(
    "azure deepseek fireworks_ai groq hosted_vllm mistral openrouter together_ai xai"
)
FAST_PROVIDERS = COMPATIBLE_PROVIDERS | {"anthropic", "gemini"}  # Each has a way in `upstreams/fast/`.

# With these, litellm does the same to every prompt and reply. Others may retry, or rewrite messages.
_PLAIN_PARAMS = word_set("""additional_drop_params allowed_openai_params api_version azure_ad_token
    azure_scope base_model client_id client_secret drop_params extra_body extra_headers headers min_p
    provider repetition_penalty safety_settings ssl_verify tenant_id transforms""").union(
    OPENAI_FIELDS, TUNING
)


def has_fast_way(provider: str, params: Json) -> bool:
    """Whether a route with these `params` can take a fast way."""
    return provider in FAST_PROVIDERS and params.keys() <= _PLAIN_PARAMS
