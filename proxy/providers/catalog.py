"""litellm's table of models, read without importing litellm, which takes seconds and 200 MB."""

import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import msgspec

# For models that are newer than the table. OpenAI does not serve its open-weight models.
_FAMILIES = {
    "openai": re.compile(r"gpt-(?!oss)|chatgpt-|codex-|o\d+(-|$)|text-embedding-(3|ada)-|dall-e-"),
    "gemini": re.compile(r"gemini-"),
}


class Model(msgspec.Struct, gc=False):
    """An entry of the table. That of an unknown model is empty."""

    litellm_provider: str = ""
    mode: str = ""
    max_input_tokens: Any = None
    max_output_tokens: Any = None
    supports_reasoning: Any = None
    alias_of: str = ""

    @property
    def context_window(self) -> int | None:
        return self.max_input_tokens if isinstance(self.max_input_tokens, int) else None


@cache
def models() -> dict[str, Model]:
    path = distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json")
    return msgspec.json.decode(Path(str(path)).read_bytes(), type=dict[str, Model])


@cache
def providers() -> set[str]:
    return {model.litellm_provider for model in models().values()} | {"hosted_vllm", "litellm_proxy"}


def look_up(name: str) -> Model:
    """A model's entry, with or without its provider in the name. A fine-tuned model has its base's."""
    table = models()
    bare_name = name.partition("/")[2] or name
    base = _base_of(bare_name)
    for candidate in (name, bare_name, name.removesuffix(bare_name) + base, base):
        if model := table.get(candidate):
            return table.get(model.alias_of, model)
    return Model()


def provider_of(bare_name: str) -> str:
    """The provider of a model that is named without one, or "" if there is no telling."""
    base = _base_of(bare_name)
    listed = look_up(bare_name).litellm_provider
    if listed.startswith("vertex_ai"):  # The table puts every bare name of Google's under Vertex AI.
        listed = "" if base.startswith("gemini-") else "vertex_ai"
    if listed:
        return listed
    for provider, family in _FAMILIES.items():
        if family.match(base):
            return provider
    if base != bare_name and f"mistral/{base}" in models():
        return "mistral"
    return ""


def _base_of(name: str) -> str:
    """The model that `ft:BASE:owner:suffix:id` was tuned from. Any other name is its own base."""
    return name.split(":")[1] if name.startswith("ft:") else name
