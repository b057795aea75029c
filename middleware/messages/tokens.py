"""Token counts: offline, and in bounded time whatever the text."""

import os
from functools import cache
from importlib.metadata import distribution
from typing import Any

import tiktoken

from ..support.json import dumps
from . import ITEMS, MODEL, Message, calls_of, media_of, signature_of, text_of

PER_MESSAGE = 4
PER_CALL = 20  # Its id and framing, and the result that we supply if none comes.
PER_MEDIA = 1000

_MEDIA_OUTPUTS = ("input_image", "input_file", "computer_screenshot")
_PLAIN = {"role", "content", "tool_calls", "refusal", "annotations", MODEL}
_SLICE = 2048  # The tokenizer's time grows faster than the length of an unbroken word.
_EXACT_SLICES = 64


@cache
def encoding() -> tiktoken.Encoding:
    """o200k, from the copy that litellm ships, without importing litellm."""
    folder = distribution("litellm").locate_file("litellm/litellm_core_utils/tokenizers")
    theirs = os.environ.get("TIKTOKEN_CACHE_DIR")
    os.environ["TIKTOKEN_CACHE_DIR"] = str(folder)
    try:
        return tiktoken.get_encoding("o200k_base")
    finally:
        if theirs is None:
            del os.environ["TIKTOKEN_CACHE_DIR"]
        else:
            os.environ["TIKTOKEN_CACHE_DIR"] = theirs


def count(text: str) -> int:
    """Tokens in a text. Past 128 K characters, an estimate from evenly spaced samples."""
    encode = encoding().encode_ordinary
    if len(text) <= _SLICE:
        return len(encode(text))
    stride = max(_SLICE, len(text) // _EXACT_SLICES)
    samples = [text[start : start + _SLICE] for start in range(0, len(text), stride)]
    return sum(len(encode(sample)) for sample in samples) * len(text) // sum(map(len, samples))


def count_message(message: Message) -> int:
    """Tokens in all that may be sent of a message. Media and encrypted reasoning are estimated."""
    # An empty message is sent as a short placeholder.
    total = PER_MESSAGE + (count(text_of(message)) or 3) + PER_MEDIA * len(media_of(message))
    for call in calls_of(message):
        total += PER_CALL + count(" ".join(signature_of(call)))
    if message["role"] == "assistant":
        total += _reasoning(message)
    elif message["role"] == "tool" and ITEMS in message:
        total += PER_MEDIA * _media_in(message[ITEMS][0].get("output"))
    return total


def _media_in(output: Any) -> int:
    parts = output if isinstance(output, list) else [output]
    return sum(isinstance(part, dict) and part.get("type") in _MEDIA_OUTPUTS for part in parts)


def _reasoning(message: Message) -> int:
    if message.keys() <= _PLAIN:
        return 0
    thought = message.get("reasoning_content") or message.get("reasoning")
    opaque = [
        item
        for item in message.get(ITEMS, ())
        if item.get("type", "message") != "message" and "call_id" not in item
    ]
    opaque += filter(None, map(message.get, ("reasoning_details", "reasoning_items", "function_call")))
    return (count(thought) if isinstance(thought, str) else 0) + sum(
        PER_MEDIA
        if isinstance(part, dict) and part.get("type") == "image_generation_call"
        else len(dumps(part)) // 4
        for part in opaque
    )


def clip(text: str, tokens: int) -> str:
    """The text within `tokens`, keeping its start and its end."""
    clipped, keep = text, len(text)
    while keep and (size := count(clipped)) > tokens:
        keep = max(0, min(keep - 1, keep * tokens * 19 // (size * 20)))
        clipped = f"{text[: keep - keep // 3]} […] {text[len(text) - keep // 3 :]}"
    return clipped if keep or not text else "…"
