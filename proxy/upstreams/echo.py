"""A model that only describes the prompt that it was given, for trying policies without a provider."""

from contextlib import AbstractAsyncContextManager, nullcontext

from middleware.errors import ApiError
from middleware.messages import Message, as_lines
from middleware.prompt import Prompt
from middleware.support import dumps, loads
from middleware.turn import TurnRequest
from middleware.wire import KeepAlive, Reply, Take

from ..providers.fields import split_fields
from .endpoint import Endpoint

_FIRST_SHOWN = 4
_LAST_SHOWN = 36
_LINE_LENGTH = 200


class Echo:
    """The transport of the model `echo`, which answers by itself."""

    async def prepare(
        self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt, on_life: KeepAlive
    ) -> AbstractAsyncContextManager[Reply]:
        api, format = request.api, request.api.outbound
        if not api.has_messages:
            raise ApiError(400, "The echo model has no embeddings.", "unsupported")
        split_fields(request.body, format.fields, endpoint.provider)  # Refuses what a provider's route would.
        body = loads(await prompt.encode(request.body, format, endpoint.rules))
        whole, events = api.write_reply(describe(api.read(body, {})), "echo")

        async def read(take: Take | None = None) -> bytes:
            return next(events, b"")

        if body.get("stream"):
            return nullcontext(endpoint.reply(format, await read(), read))
        return nullcontext(endpoint.reply(format, dumps(whole)))


def describe(messages: list[Message]) -> str:
    """A prompt in a line for each message, without the middle of a long one."""
    hidden = len(messages) - _FIRST_SHOWN - _LAST_SHOWN
    if hidden > 0:
        lines = [
            *map(_line, messages[:_FIRST_SHOWN]),
            f"({hidden} more)",
            *map(_line, messages[-_LAST_SHOWN:]),
        ]
    else:
        lines = list(map(_line, messages))
    noun = "message" if len(messages) == 1 else "messages"
    return "\n".join([f"I received {len(messages)} {noun}:", *lines])


def _line(message: Message) -> str:
    """A message in brief. Earlier replies are left out, since they quote turns that may have been dropped."""
    if message["role"] == "assistant":
        return "assistant: …"
    text = "".join(as_lines([message]))
    line = " ".join(text[:_LINE_LENGTH].split())
    return f"{line}…" if len(text) > _LINE_LENGTH else line
