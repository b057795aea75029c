"""The parts of a Messages request that we rely on. Any other field passes unchecked."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, ValidationError, convert

HOLD_BLOCKS = ("tool_result", "search_result")
# Clients expect thinking to be signed. This signs what came from another API, and Anthropic never sees it.
OUR_SIGNATURE = "YmFja3Njcm9sbA=="


class Block(Struct, gc=False):
    type: str
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    tool_use_id: str | None = None
    content: Any = None
    source: Any = None

    def __post_init__(self) -> None:
        if self.type == "tool_use" and not (self.id and self.name):
            raise ValueError("a tool_use block needs an `id` and a `name`")
        if self.type == "tool_result" and not self.tool_use_id:
            raise ValueError("a tool_result block needs a `tool_use_id`")
        if self.type in HOLD_BLOCKS and not isinstance(self.content, str):
            _check_inner("content", self.content, _CONTENT)
        if self.type in ("document", "image"):
            _check_inner("source", self.source, _Source | None)


_CONTENT = str | list[Block] | None


class _Source(Struct, gc=False):
    type: str
    data: str | None = None
    content: str | list[Block] | None = None


def _check_inner(field: str, value: Any, shape: Any) -> None:
    try:
        convert(value, shape)
    except ValidationError as error:
        raise ValueError(f"in `{field}`: {str(error)[:150]}") from None


class _Message(Struct, gc=False):
    role: Literal["user", "assistant", "system"]
    content: str | list[Block] = ""


class MessagesRequest(Struct):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    model: str = ""
    system: str | list[Block] | None = None
    max_tokens: int | None = None
    stream: bool | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: dict[str, Any] | None = None
    thinking: dict[str, Any] | None = None
    output_config: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
