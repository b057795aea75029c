"""Which providers can be reached without litellm's work on each request."""

RELAYED_PROVIDERS = ("openai", "litellm_proxy")  # They speak OpenAI's protocol.
FAST_PROVIDERS = ("anthropic",)  # Each has a way in `upstreams/fast/`.
