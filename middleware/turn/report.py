"""What happened to one request."""

from typing import Literal

from msgspec import Struct

from ..prompt import MemoryPrompt, Prompt
from ..wire import Usage
from .request import TurnRequest


class TurnReport(Struct):
    """Times are by `time.perf_counter`, and 0 for what never happened."""

    request: TurnRequest
    outcome: Literal["complete", "interrupted", "abandoned", "error"] = (
        "error"  # Until it is known to be another.
    )
    prompt: Prompt | None = None  # The last that was sent.
    usage: Usage = Usage()
    sent_at: float = 0
    first_byte_at: float = 0
    commit_seconds: float = 0
    crash: Exception | None = None  # A fault of ours, or of an embedded app. The client has had a 500.

    @property
    def memory(self) -> MemoryPrompt | None:
        return self.prompt if isinstance(self.prompt, MemoryPrompt) else None
