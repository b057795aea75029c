"""A policy as the user writes it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Positive = Annotated[int, Meta(gt=0)]

_SETTINGS = {
    "none": (),
    "window": ("turns", "recall"),
    "token_budget": ("max_tokens", "recall"),
    "summary": ("max_tokens", "turns", "summarizer", "prompt", "summary_tokens", "recall"),
}


class Recall(Struct, forbid_unknown_fields=True):
    max_tokens: Positive


class Policy(Struct, forbid_unknown_fields=True, omit_defaults=True):
    policy: Literal["none", "window", "token_budget", "summary"]
    turns: Positive | None = None
    max_tokens: Positive | None = None
    summarizer: str | None = None
    prompt: str | None = None
    summary_tokens: Positive | None = None
    recall: Recall | None = None

    def __post_init__(self) -> None:
        allowed = _SETTINGS[self.policy]
        for name in self.__struct_fields__[1:]:
            if getattr(self, name) is not None and name not in allowed:
                takes = ", ".join(allowed) or "no settings"
                raise ValueError(f"`{name}` does not apply to policy {self.policy}, which takes {takes}")
        if self.policy == "window":
            self.turns = self.turns or 10
        elif self.policy != "none" and not self.turns:
            self.max_tokens = self.max_tokens or 8000
