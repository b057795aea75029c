"""Cache markers for a prompt that litellm takes to Claude."""

from middleware.prompt import MemoryPrompt
from middleware.support import Json
from middleware.turn import TurnRequest


def cache_points(request: TurnRequest, prompt: MemoryPrompt, body: bytes, lists_system: bool) -> list[Json]:
    """Where Claude is to cache: after the system prompt, at the end, and before any recalled turns.

    Nowhere if the `body` to send has the client's own markers, or if the prompt's start moves with each turn.
    `lists_system` says that the body's messages begin with all of the system prompt's.
    """
    has_markers = b'"cache_control"' in body or "cache_control" in request.body
    if has_markers or not prompt.is_cacheable:
        return []
    places: list[Json] = []
    if len(prompt.system) == 1:
        places.append({"role": "system"})
    elif prompt.system and lists_system:
        places.append({"index": len(prompt.system) - 1})
    places.append({"index": -1})
    has_lasting_turns = prompt.note or prompt.preamble or prompt.digest or prompt.history
    if prompt.recalled and has_lasting_turns:  # The next prompt will lack the two messages of recall.
        places.append({"index": -len(prompt.open.messages) - 3})
    return [{"location": "message", **place} for place in places]


def ready_for_markers(messages: list[Json], system_length: int) -> None:
    """litellm loses a developer message's marker, and puts that of a result in parts inside the result."""
    for message in messages[:system_length]:
        if message["role"] == "developer":
            message["role"] = "system"
    if messages[-1]["role"] == "tool":
        messages[-1]["cache_control"] = {"type": "ephemeral"}
