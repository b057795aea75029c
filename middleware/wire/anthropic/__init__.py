"""Anthropic's Messages API."""

from .counting import COUNT_IN, COUNT_OUT
from .inbound import MESSAGES_IN
from .outbound import MESSAGES_OUT

__all__ = ["COUNT_IN", "COUNT_OUT", "MESSAGES_IN", "MESSAGES_OUT"]
