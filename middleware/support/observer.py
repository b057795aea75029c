"""How the memory's longer pieces of work make themselves known, to tracing for example."""

from contextlib import AbstractContextManager, nullcontext

_UNOBSERVED = nullcontext()


class Observer:
    """Each piece of work runs in a `with` block from here. This one does nothing: a subclass may."""

    def step(self, name: str) -> AbstractContextManager[object]:
        """Work that is part of a turn."""
        return _UNOBSERVED

    def job(self, name: str, tenant: str, conversation: str) -> AbstractContextManager[object]:
        """Work that a turn starts, and that may outlast it by minutes."""
        return _UNOBSERVED
