"""Messages as the GenAI conventions write them: JSON, with a list of parts for each. Media are only named."""

from ..messages import Message, calls_of, media_of, signature_of, text_of
from ..prompt import MemoryPrompt, Prompt
from ..support import Json, dumps
from ..turn import TurnRequest
from ..wire import Decoder


def input_messages(request: TurnRequest, prompt: Prompt) -> str:
    """What a model is given, before it is made valid for one provider."""
    if isinstance(prompt, MemoryPrompt):
        turns = [*prompt.preamble, *prompt.digest, *prompt.history, *prompt.recalled, prompt.open]
        messages = prompt.system + [message for turn in turns for message in turn.messages]
    else:
        messages = request.api.read(request.body, {})
    return dumps(list(map(_in_parts, messages))).decode()


def output_messages(decoder: Decoder, finish_reason: str) -> str:
    return dumps([_in_parts(decoder.reply()) | {"finish_reason": finish_reason}]).decode()


def _in_parts(message: Message) -> Json:
    text = text_of(message)
    parts: list[Json] = []
    if message["role"] == "tool":
        parts.append({"type": "tool_call_response", "id": message.get("tool_call_id"), "response": text})
    elif text:
        parts.append({"type": "text", "content": text})
    parts += [{"type": part.get("type")} for part in media_of(message)]
    for call in calls_of(message):
        name, arguments = signature_of(call)
        parts.append({"type": "tool_call", "id": call.get("id"), "name": name, "arguments": arguments})
    return {"role": message["role"], "parts": parts}
