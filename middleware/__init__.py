"""Conversation memory, as ASGI middleware. It knows no provider."""

from .embedded import MemoryMiddleware
from .errors import ConfigError
from .prompt import Policy, Recall

__all__ = ["ConfigError", "MemoryMiddleware", "Policy", "Recall"]
