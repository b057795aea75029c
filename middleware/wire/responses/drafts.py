"""The items of a response that we write ourselves. Each kind has one text, which arrives in fragments."""

import secrets
from abc import ABC, abstractmethod
from uuid import uuid4

from ...support import Json
from ..decoding import join
from .chat_tools import custom_input

Step = tuple[str, Json]
"""An event: its type after `response.`, and its fields beside those that say which item it is about."""


class Draft(ABC):
    """An item that is being written."""

    delta: Step | None = None  # The event for each fragment.

    def __init__(self, item: Json) -> None:
        self.item = item
        self.fragments: list[str] = []

    def opening(self) -> list[Step]:
        """The events between the item's announcement and its first fragment."""
        return []

    @abstractmethod
    def close(self) -> list[Step]:
        """Completes `item`, and gives the events between its last fragment and its end."""


class Words(Draft):
    delta = "output_text.delta", {"content_index": 0, "logprobs": []}

    def __init__(self) -> None:
        super().__init__(_message())
        self.annotations: list[Json] = []

    def opening(self) -> list[Step]:
        return [_part("added", {"type": "output_text", "text": "", "annotations": []})]

    def close(self) -> list[Step]:
        text = join(self.fragments)
        part = {"type": "output_text", "text": text, "annotations": self.annotations}
        self.item["content"] = [part]
        steps: list[Step] = [
            ("output_text.annotation.added", {"content_index": 0, "annotation_index": n, "annotation": each})
            for n, each in enumerate(self.annotations)
        ]
        steps.append(("output_text.done", {"content_index": 0, "text": text, "logprobs": []}))
        return [*steps, _part("done", part)]


class Refusal(Draft):
    delta = "refusal.delta", {"content_index": 0}

    def __init__(self) -> None:
        super().__init__(_message())

    def opening(self) -> list[Step]:
        return [_part("added", {"type": "refusal", "refusal": ""})]

    def close(self) -> list[Step]:
        text = join(self.fragments)
        part = {"type": "refusal", "refusal": text}
        self.item["content"] = [part]
        return [("refusal.done", {"content_index": 0, "refusal": text}), _part("done", part)]


class Reasoning(Draft):
    """Programs show the summary. The content makes the item stand on its own, without its id."""

    delta = "reasoning_summary_text.delta", {"summary_index": 0}

    def __init__(self) -> None:
        # By this form of id, litellm knows an item that OpenAI did not write and would refuse.
        super().__init__({"type": "reasoning", "id": f"rs_{uuid4()}", "summary": []})

    def opening(self) -> list[Step]:
        part = {"type": "summary_text", "text": ""}
        return [("reasoning_summary_part.added", {"summary_index": 0, "part": part})]

    def close(self) -> list[Step]:
        text = join(self.fragments)
        part = {"type": "summary_text", "text": text}
        self.item["summary"] = [part]
        if text:
            self.item["content"] = [{"type": "reasoning_text", "text": text}]
        return [
            ("reasoning_summary_text.done", {"summary_index": 0, "text": text}),
            ("reasoning_summary_part.done", {"summary_index": 0, "part": part}),
        ]


class FunctionCall(Draft):
    delta = "function_call_arguments.delta", {}

    def __init__(self, call_id: str, name: str, namespace: str | None) -> None:
        super().__init__(_item("function_call", "fc", call_id=call_id, name=name, arguments=""))
        if namespace:
            self.item["namespace"] = namespace

    def close(self) -> list[Step]:
        arguments = self.item["arguments"] = join(self.fragments)
        return [("function_call_arguments.done", {"name": self.item["name"], "arguments": arguments})]


class CustomCall(Draft):
    """Its fragments are those of a function's arguments, which can be read only once they are whole."""

    def __init__(self, call_id: str, name: str) -> None:
        super().__init__(_item("custom_tool_call", "ctc", call_id=call_id, name=name, input=""))

    def close(self) -> list[Step]:
        text = self.item["input"] = custom_input(join(self.fragments))
        return [
            ("custom_tool_call_input.delta", {"delta": text}),
            ("custom_tool_call_input.done", {"input": text}),
        ]


class Picture(Draft):
    """Its text is the picture in base64."""

    def __init__(self) -> None:
        super().__init__(_item("image_generation_call", "ig"))

    def close(self) -> list[Step]:
        self.item["result"] = join(self.fragments)
        return []


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def _item(kind: str, prefix: str, **fields: object) -> Json:
    return {"type": kind, "id": new_id(prefix), "status": "in_progress", **fields}


def _message() -> Json:
    return _item("message", "msg", role="assistant", content=[])


def _part(step: str, part: Json) -> Step:
    return f"content_part.{step}", {"content_index": 0, "part": part}
