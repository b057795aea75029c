"""Memory for any OpenAI-compatible ASGI app."""

from .middleware import MemoryMiddleware

__all__ = ["MemoryMiddleware"]
