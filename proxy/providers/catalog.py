"""litellm's table of models, read without importing litellm, which takes seconds and 200 MB."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import msgspec


class Model(msgspec.Struct, gc=False):
    litellm_provider: str = ""
    mode: str = ""
    max_input_tokens: Any = None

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
    return models().get(name) or models().get(name.partition("/")[2]) or Model()
