"""A policy as the user writes it."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

Positive = Annotated[int, Meta(gt=0)]

_COMMON = ("recall", "keep_resent")
_SETTINGS = {
    "none": (),
    "window": ("turns", *_COMMON),
    "token_budget": ("max_tokens", *_COMMON),
    "summary": ("max_tokens", "turns", "summarizer", "prompt", "summary_tokens", *_COMMON),
}


class Recall(Struct, forbid_unknown_fields=True):
    max_tokens: Positive = 1500
    embeddings: str | UnsetType | None = UNSET  # A route or, embedded, a model of the app's.
    scope: Literal["conversation", "user"] = "conversation"

    def __post_init__(self) -> None:
        _check_positive("max_tokens", self.max_tokens)
        is_name = isinstance(self.embeddings, str) and self.embeddings != ""
        if not is_name and self.embeddings not in (UNSET, None):
            raise ValueError("`embeddings` must be a name")
        if self.scope not in ("conversation", "user"):
            raise ValueError("`scope` must be conversation or user")


class Policy(Struct, forbid_unknown_fields=True, omit_defaults=True):
    policy: Literal["none", "window", "token_budget", "summary"]
    turns: Positive | None = None
    max_tokens: Positive | None = None
    summarizer: str | None = None
    prompt: str | None = None
    summary_tokens: Positive | None = None
    recall: Recall | None = None
    keep_resent: bool | None = None

    def __post_init__(self) -> None:
        if self.policy not in _SETTINGS:
            raise ValueError(f"`policy` must be one of {', '.join(_SETTINGS)}")
        allowed = _SETTINGS[self.policy]
        for name in self.__struct_fields__[1:]:
            if getattr(self, name) is not None and name not in allowed:
                takes = ", ".join(allowed) or "no settings"
                raise ValueError(f"`{name}` does not apply to policy {self.policy}, which takes {takes}")
        for name in ("turns", "max_tokens", "summary_tokens"):
            if getattr(self, name) is not None:
                _check_positive(name, getattr(self, name))
        if not isinstance(self.recall, Recall | None):
            raise ValueError("`recall` must be a Recall")
        if self.policy == "window":
            self.turns = self.turns or 10
        elif self.policy != "none" and not self.turns:
            self.max_tokens = self.max_tokens or 8000

    @property
    def embeddings(self) -> str | None:
        """The name of recall's embedding model, if it has one."""
        return (self.recall and self.recall.embeddings) or None

    @classmethod
    def default(cls) -> "Policy":
        return cls("token_budget", keep_resent=True)


def _check_positive(name: str, value: object) -> None:
    """Annotations are checked for settings that are read from a file, but not for those made in code."""
    if type(value) is not int or value < 1:
        raise ValueError(f"`{name}` must be a whole number above zero")
