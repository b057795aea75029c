"""Conversation memory, as ASGI middleware. It knows no provider."""

from .asgi import MemoryMiddleware
from .errors import ConfigError
from .policies import Policy, Recall

__all__ = ["ConfigError", "MemoryMiddleware", "Policy", "Recall"]
