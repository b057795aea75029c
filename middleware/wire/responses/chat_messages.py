"""A message that came as Responses items, for a provider that has only chat.

The message already has its words and calls in chat's form. That is enough for any other model, but the one
that wrote a reply wants back its reasoning, and its calls as it made them. Those are in the items.
"""

from typing import Any, Literal

from ...messages import ITEMS, WIRE, Message, calls_of, public
from ...support import Json
from ..formats import Untranslatable
from .chat_tools import chat_name, custom_arguments
from .items import kind_of, to_items
from .known import Known, known
from .thinking import thinking_in


class _InputText(Known, tag="input_text"):
    text: str


class _OutputText(Known, tag="output_text"):
    text: str
    annotations: Any = None
    logprobs: Any = None
    parsed: Any = None  # The SDK's helpers add this.


class _Refusal(Known, tag="refusal"):
    refusal: str


class _Image(Known, tag="input_image"):
    image_url: str
    detail: Literal["auto", "low", "high"] | None = None
    file_id: None = None


class _File(Known, tag="input_file"):
    file_data: str
    filename: str


class _Thought(Known):
    type: Literal["summary_text", "reasoning_text", "output_text"]
    text: str
    annotations: Any = None


class _Item(Known, kw_only=True):
    id: str = ""
    status: str = ""


class _Input(_Item, tag="message"):
    role: Literal["system", "developer", "user"]
    content: str | list[_InputText | _OutputText | _Image | _File]


class _Result(_Item):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: str | list[_InputText]


class _Words(_Item, tag="message"):
    role: Literal["assistant"]
    content: str | list[_InputText | _OutputText | _Refusal]
    phase: str = ""


class _Reasoning(_Item, tag="reasoning"):
    summary: tuple[_Thought, ...] = ()
    content: tuple[_Thought, ...] = ()
    encrypted_content: str = ""
    role: str = ""


class _FunctionCall(_Item, tag="function_call"):
    call_id: str
    name: str
    arguments: str
    namespace: str = ""
    parsed_arguments: Any = None  # The SDK's helpers add this.
    provider_specific_fields: Any = None  # litellm adds this, and has the same in `call_id`.


class _CustomCall(_Item, tag="custom_tool_call"):
    call_id: str
    name: str
    input: str


_Output = _Words | _Reasoning | _FunctionCall | _CustomCall


def chat_messages(message: Message) -> list[Message]:
    """Raises Untranslatable for an item that we do not know."""
    if message["role"] == "developer":  # Few servers but OpenAI's know this role.
        message = message | {"role": "system"}
    if ITEMS not in message and WIRE not in message:
        return [message]
    items = [{**item, "type": kind_of(item)} for item in to_items(message)]
    if message["role"] == "assistant":
        return _replies(message, [known(item, _Output) for item in items])
    if message["role"] == "tool":
        result: _Result = known(items[0], _Result)
        return [public(message) | {"content": _text_of(result.output)}]
    known(items[0], _Input)
    return [message]


def _replies(message: Message, items: list[_Output]) -> list[Message]:
    """A thought is signed in its place, so one that follows words starts another message."""
    replies: list[Message] = [{"role": "assistant", "content": None}]
    calls = iter(calls_of(message))
    for item in items:
        reply = replies[-1]
        if isinstance(item, _FunctionCall | _CustomCall):
            call = next(calls, {"id": item.call_id, "type": "function"})
            reply.setdefault("tool_calls", []).append(call | {"function": _function_of(item)})
            continue
        added = _reasoning_of(item) if isinstance(item, _Reasoning) else {"content": _text_of(item.content)}
        if added and reply["content"] is not None and "tool_calls" not in reply:
            replies.append({"role": "assistant", "content": None})
        _extend(replies[-1], added)
    last = replies[-1]
    if last["content"] is None and "tool_calls" not in last:
        raise Untranslatable("a reply ends in reasoning")
    others = {key: value for key, value in public(message).items() if key not in ("refusal", "tool_calls")}
    replies[-1] = others | last
    return replies


def _extend(reply: Message, added: Json) -> None:
    for key, value in added.items():
        if not reply.get(key):
            reply[key] = value
        elif key == "reasoning_content":
            reply[key] += f"\n{value}"
        else:
            reply[key] += value


def _reasoning_of(item: _Reasoning) -> Json:
    fields: Json = {}
    if text := _thought_in(item.content) or _thought_in(item.summary):
        fields["reasoning_content"] = text
    if blocks := thinking_in(item.encrypted_content):
        fields["thinking_blocks"] = blocks
    return fields


def _thought_in(parts: tuple[_Thought, ...]) -> str:
    return "\n".join(filter(None, [part.text.strip() for part in parts]))


def _function_of(call: _FunctionCall | _CustomCall) -> Json:
    if isinstance(call, _CustomCall):
        return {"name": call.name, "arguments": custom_arguments(call.input)}
    return {"name": chat_name(call.name, call.namespace), "arguments": call.arguments}


def _text_of(content: str | list[Any]) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.refusal if isinstance(part, _Refusal) else part.text for part in content)
