"""Cache markers for a prompt that litellm takes to Claude."""

from middleware.prompt import MemoryPrompt, cache_places
from middleware.support import Json
from middleware.turn import TurnRequest
from middleware.wire import CACHE_CONTROL


def cache_points(request: TurnRequest, prompt: MemoryPrompt, body: bytes, lists_system: bool) -> list[Json]:
    """The prompt's `cache_places`, as litellm's injection points. `body` is what is to be sent.

    `lists_system` says that the body's messages begin with all of the system prompt's.
    """
    places = cache_places(CACHE_CONTROL, [body], bool(prompt.recalled))
    if not (places and prompt.is_cacheable) or CACHE_CONTROL.field in request.body:
        return []
    points: list[Json] = []
    if len(prompt.system) == 1:
        points.append({"role": "system"})
    elif prompt.system and lists_system:
        points.append({"index": len(prompt.system) - 1})
    if places.end:
        points.append({"index": -1})
    has_lasting_turns = prompt.note or prompt.preamble or prompt.digest or prompt.history
    if places.last_turns and has_lasting_turns:  # The two messages of recall come after them.
        points.append({"index": -len(prompt.open.messages) - 3})
    return [{"location": "message", **point} for point in points]


def ready_for_markers(messages: list[Json], system_length: int) -> None:
    """litellm loses a developer message's marker, and puts that of a result in parts inside the result."""
    for message in messages[:system_length]:
        if message["role"] == "developer":
            message["role"] = "system"
    if messages[-1]["role"] == "tool":
        messages[-1]["cache_control"] = {"type": "ephemeral"}
