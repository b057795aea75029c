"""OpenAI's Chat Completions API."""

from .inbound import CHAT_IN
from .outbound import CHAT_OUT

__all__ = ["CHAT_IN", "CHAT_OUT"]
