"""Chooses what the model sees, and writes it in a form that one upstream accepts."""

from .caching import cache_places
from .estimate import estimate_tokens
from .policy import Policy, Positive, Recall
from .prompt import MemoryPrompt, PassThrough, Prompt
from .rules import PromptRules

__all__ = [
    "MemoryPrompt",
    "PassThrough",
    "Policy",
    "Positive",
    "Prompt",
    "PromptRules",
    "Recall",
    "cache_places",
    "estimate_tokens",
]
