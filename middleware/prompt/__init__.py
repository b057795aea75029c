"""Policies choose what the model sees. They are pure functions of the stored turns."""

from .policy import Policy, Recall

__all__ = ["Policy", "Recall"]
