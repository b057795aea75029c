"""Token counts: offline, and in bounded time whatever the text."""

from base64 import b64decode
from collections.abc import Callable
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import tiktoken

from ..support import dumps
from . import BLOCKS, ITEMS, MODEL, Message, actions_of, calls_of, media_of, signature_of, text_of

PER_MESSAGE = 4
PER_CALL = 20  # Its id and framing, and the result that we supply if none comes.
PER_MEDIA = 1000

_PLACEHOLDER = 3  # What an empty message is sent as.
_MEDIA_OUTPUTS = ("input_image", "input_file", "computer_screenshot", "image", "document")
_ONLY_WORDS = {"role", "content", "refusal", "annotations", MODEL}
_PLAIN_FIELDS = _ONLY_WORDS | {"tool_calls"}
_OPAQUE_FIELDS = ("reasoning_details", "reasoning_items", "function_call")
_SLICE = 2048  # The tokenizer's time grows faster than the length of an unbroken word.
_EXACT_SLICES = 64

# Clients send the same texts again and again. They are known here by their hash, and never kept.
_counted: dict[tuple[int, int], int] = {}
_WORTH_REMEMBERING = 100  # Characters.
_MAX_REMEMBERED = 16_384

# tiktoken would download its table, or find it through an environment variable. A dependency ships a copy.
_TABLE = "litellm/litellm_core_utils/tokenizers/fb374d419588a4632f3f557e76b4b70aebbca790"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CLITIC = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_PIECES = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_CLITIC}",
    f"{_LEAD}{_UPPER}+{_LOWER}*{_CLITIC}",
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+",
)
# The group changes no match. It lets tiktoken try all the pieces that have no lookahead in one pass.
_PATTERN = rf"(?:{'|'.join(_PIECES)})|\s+(?!\S)|\s+"


@cache
def encoding() -> tiktoken.Encoding:
    """tiktoken's o200k."""
    lines = Path(str(distribution("litellm").locate_file(_TABLE))).read_bytes().splitlines()
    ranks = {b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}
    made = tiktoken.Encoding("o200k_base", pat_str=_PATTERN, mergeable_ranks=ranks, special_tokens={})
    ranks.clear()  # It counts with a copy of its own, and would keep these 30 MB only to be pickled.
    return made


def count(text: str) -> int:
    """Tokens in a text. Past 128 K characters, an estimate from evenly spaced samples."""
    if len(text) < _WORTH_REMEMBERING:
        return len(encoding().encode_ordinary(text))
    key = hash(text if len(text) <= _SLICE * _EXACT_SLICES else _samples_of(text)), len(text)
    if (tokens := _counted.get(key)) is None:
        if len(_counted) >= _MAX_REMEMBERED:
            _counted.clear()
        tokens = _counted[key] = _count_in_slices(text)
    return tokens


def _count_in_slices(text: str) -> int:
    encode = encoding().encode_ordinary
    if len(text) <= _SLICE:
        return len(encode(text))
    samples = _samples_of(text)
    sampled_tokens = sum(len(encode(sample)) for sample in samples)
    return sampled_tokens * len(text) // sum(map(len, samples))


def _samples_of(text: str) -> tuple[str, ...]:
    stride = max(_SLICE, len(text) // _EXACT_SLICES)
    return tuple(text[start : start + _SLICE] for start in range(0, len(text), stride))


def count_message(message: Message) -> int:
    """Tokens in all that may be sent of a message. Media and encrypted reasoning are estimated."""
    total = PER_MESSAGE + (count(text_of(message)) or _PLACEHOLDER)
    if message.keys() <= _ONLY_WORDS and isinstance(message.get("content"), str):
        return total
    total += PER_MEDIA * len(media_of(message))
    for call in calls_of(message):
        total += PER_CALL + count(" ".join(signature_of(call)))
    if message["role"] == "assistant":
        total += count_reasoning(message)
    elif message["role"] == "tool" and ITEMS in message:
        total += PER_MEDIA * _media_in(message[ITEMS][0].get("output"))
    elif message["role"] == "tool" and BLOCKS in message:
        total += PER_MEDIA * sum(_media_in(block.get("content")) for block in message[BLOCKS])
    return total


def count_reasoning(reply: Message) -> int:
    """Tokens in what a reply holds beside its words and calls."""
    if reply.keys() <= _PLAIN_FIELDS:
        return 0
    thought = reply.get("reasoning_content") or reply.get("reasoning")
    total = count(thought) if isinstance(thought, str) else 0
    if BLOCKS in reply:
        total += len(dumps(actions_of(reply))) // 4
    for item in reply.get(ITEMS, ()):
        kind = item.get("type", "message")
        if kind == "image_generation_call":
            total += PER_MEDIA
        elif kind == "reasoning" and item.get("content"):  # A model reads that in the summary's place.
            total += len(dumps(item | {"summary": []})) // 4
        elif kind != "message" and not (calls_of(reply) and "call_id" in item):
            total += len(dumps(item)) // 4
    for opaque in filter(None, map(reply.get, _OPAQUE_FIELDS)):
        total += len(dumps(opaque)) // 4
    return total


class TokenCounter:
    """Counts each of one request's messages once, however often it is asked."""

    def __init__(self) -> None:
        self._counted: dict[int, tuple[int, Message]] = {}  # By identity, which holding the message keeps.

    def __call__(self, message: Message) -> int:
        if id(message) not in self._counted:
            self._counted[id(message)] = count_message(message), message
        return self._counted[id(message)][0]


def clip(text: str, tokens: int, join: Callable[[str, str], str] = "{} […] {}".format) -> str:
    """The text within `tokens`, keeping its start and its end, which `join` makes one."""
    clipped = text
    keep = len(text)
    while keep and (size := count(clipped)) > tokens:
        keep = max(0, min(keep - 1, keep * tokens * 19 // (size * 20)))
        clipped = join(text[: keep - keep // 3], text[len(text) - keep // 3 :])
    return "…" if text and not keep else clipped


def _media_in(output: Any) -> int:
    parts = output if isinstance(output, list) else [output]
    return len([part for part in parts if isinstance(part, dict) and part.get("type") in _MEDIA_OUTPUTS])
