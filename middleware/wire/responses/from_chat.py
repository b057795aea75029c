"""Turns a chat reply, whole or streamed, into a response.

Words, a refusal and reasoning take turns: each run of one of them is an item, which ends when something
else arrives. Calls stay open to the end, since their fragments may come in any order.
"""

import re
from functools import cached_property
from typing import Any, TypeVar

from ...errors import ApiError
from ...messages import Message, calls_of, signature_of
from ...support import Json, dumps
from ..chat.narrator import Narrated, Narrator
from .chat_tools import ChatTools
from .drafts import CustomCall, Draft, FunctionCall, Picture, Reasoning, Refusal, Words, new_id
from .items import to_reply
from .outbound import RESPONSES_OUT
from .thinking import as_encrypted_content, is_signed
from .writer import ResponseWriter, usage_of

Run = TypeVar("Run", Words, Refusal, Reasoning, Picture)

_CUT_SHORT = {"length": "max_output_tokens", "content_filter": "content_filter", "refusal": "content_filter"}
_IN_ITEMS = (
    "annotations",
    "content",
    "images",
    "reasoning",
    "reasoning_content",
    "refusal",
    "thinking_blocks",
)
_leading_thought = re.compile(r"<(think|thinking)>(.*?)</\1>", re.DOTALL).match


class FromChat(Narrated):
    format = RESPONSES_OUT

    def __init__(self, request: Json) -> None:
        self._writer = ResponseWriter(request, is_streamed=bool(request.get("stream")))
        super().__init__(_Items(self._writer))

    def whole(self, body: bytes) -> bytes:
        self._narrator.read(body)
        self._narrator.end()
        return dumps(self._writer.response)

    def error_events(self, error: ApiError) -> bytes:
        self._writer.fail(error)
        return self._writer.take()


class _Items(Narrator):
    """Writes a chat reply's parts as items. As a decoder, it has what those cannot hold."""

    def __init__(self, writer: ResponseWriter) -> None:
        super().__init__()
        self._writer = writer
        self._run: Draft | None = None
        self._call_drafts: dict[int, Draft] = {}  # By the identity of the call.
        self._signed = 0  # Thinking blocks that are in an item.
        self._has_words = False

    def on_start(self, model: str) -> None:
        self._writer.response["model"] = model

    def on_text(self, text: str) -> None:
        self._writer.write(self._run_of(Words), text)

    def on_whole_text(self, text: str) -> None:
        """Servers that do not parse a model's reasoning leave it at the start of its words."""
        if not self._run and (thought := _leading_thought(text)):
            self.on_reasoning(thought[2])
            text = text[thought.end() :]
        self.on_text(text)

    def on_reasoning(self, text: str) -> None:
        self._writer.write(self._run_of(Reasoning), text)

    def on_field(self, name: str, value: Any) -> None:
        if name == "refusal" and isinstance(value, str):
            self._writer.write(self._run_of(Refusal), value)
        elif name == "annotations":
            if links := [{"type": "url_citation", **n["url_citation"]} for n in value if "url_citation" in n]:
                self._run_of(Words).annotations += links
        elif name == "images":
            for image in value:
                self._writer.write(self._run_of(Picture), image["image_url"]["url"].rpartition(",")[2])
                self._end_run()

    def on_thinking(self, fragments: list[Any]) -> None:
        if any(map(is_signed, fragments)):
            self._run_of(Reasoning)

    def on_call(self, call: Json, name: str, arguments: str) -> None:
        draft = self._call_drafts.get(id(call))
        if draft is None:
            self._end_run()
            draft = self._call_drafts[id(call)] = self._draft_for(call, name)
            self._writer.open(draft)
        if arguments:
            self._writer.write(draft, arguments)

    def take_events(self) -> bytes:
        return self._writer.take()

    def end(self) -> None:
        if not all(signature_of(call)[0] for call in calls_of(super().assemble())):
            raise ApiError(502, "The provider's reply has a tool call without a name.")
        cut_short_by = _CUT_SHORT.get(self.finish_reason or "")
        if not self._writer.response["output"]:
            self._run_of(Words)
        self._sign()
        self._writer.finish(usage_of(self.reported_usage), cut_short_by)

    def assemble(self) -> Message:
        """Such as the signatures that some servers put beside a reply's words, or on its calls."""
        whole = super().assemble()
        rest = {name: value for name, value in whole.items() if value and name not in _IN_ITEMS}
        if rest.pop("tool_calls", None):
            theirs = {call.get("id"): call for call in calls_of(whole)}
            ours = calls_of(to_reply(self._writer.response["output"]))
            rest["tool_calls"] = [theirs.get(call["id"], {}) | call for call in ours]
        return rest

    @cached_property
    def _tools(self) -> ChatTools:
        return ChatTools(self._writer.response["tools"])

    def _draft_for(self, call: Json, name: str) -> Draft:
        call_id = call["id"] = call.get("id") or new_id("call")
        tool = self._tools.named(name)
        if tool.is_custom:
            return CustomCall(call_id, tool.name)
        return FunctionCall(call_id, tool.name, tool.namespace)

    def _run_of(self, kind: type[Run]) -> Run:
        if isinstance(self._run, kind):
            return self._run
        self._end_run()
        run = self._run = kind()
        self._writer.open(run)
        return run

    def _end_run(self) -> None:
        if self._run:
            self._sign()
            self._writer.close(self._run)
            self._has_words |= isinstance(self._run, Words)
            self._run = None

    def _sign(self) -> None:
        """Gives a run of reasoning the signed blocks that came with it."""
        if not isinstance(self._run, Reasoning):
            return
        blocks = list(filter(is_signed, self.thinking_blocks()))[self._signed :]
        self._signed += len(blocks)
        if self._has_words:  # It will go back at the start of a message, but not of the model's turn.
            blocks = [block | {"text_offset": 0} for block in blocks]
        if blocks:
            self._run.item["encrypted_content"] = as_encrypted_content(blocks)
