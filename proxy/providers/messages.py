"""Which providers take Anthropic's Messages API, and what the others need of a request that came by it."""

from middleware.support import Json

from .catalog import look_up
from .fields import with_limit_named_for

_CLOUDS_WITH_CLAUDE = ("azure_ai", "bedrock", "vertex_ai")


def speaks_messages(provider: str, model: str, is_relayed: bool) -> bool:
    if provider in _CLOUDS_WITH_CLAUDE:
        return "claude" in model.lower() and "/converse/" not in model
    return provider == "anthropic" or (provider == "litellm_proxy" and is_relayed)


def fit_to_model(fields: Json, model: str, is_relayed: bool, window: int | None) -> Json:
    """Chat's settings for one model. Clients of Messages choose their limit and their thinking for Claude."""
    fields = dict(fields)
    known = look_up(model)
    most = known.max_output_tokens
    if not isinstance(most, int):  # Some servers refuse a limit that leaves the prompt no room.
        most = window // 2 if window else None
    if most and fields.get("max_tokens"):
        fields["max_tokens"] = min(fields["max_tokens"], most)
    # litellm refuses a setting that it does not know a model to have. Other servers are left to say.
    may_reason = known.supports_reasoning or (is_relayed and not known.litellm_provider)
    if not may_reason:
        fields.pop("reasoning_effort", None)
    return with_limit_named_for(model.partition("/")[0], model, fields)
