"""OpenAI's Responses API."""

from .inbound import RESPONSES_IN
from .outbound import RESPONSES_OUT

__all__ = ["RESPONSES_IN", "RESPONSES_OUT"]
