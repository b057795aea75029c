"""Anthropic refuses a call id that occurs twice in a prompt, and some providers use one throughout."""

from collections import Counter


class UniqueIds:
    """Gives the ids for one prompt's calls and results, which it is told of in order."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self._unanswered: dict[str, list[str]] = {}  # The new ids, by the original.

    def for_call(self, original: str) -> str:
        earlier = self._uses[original]
        self._uses[original] += 1
        unique = f"{original}_{earlier}x" if earlier else original
        self._unanswered.setdefault(original, []).append(unique)
        return unique

    def for_result(self, original: str) -> str:
        """That of the first unanswered call that had this id."""
        waiting = self._unanswered.get(original)
        return waiting.pop(0) if waiting else original

    def start_round(self) -> None:
        """No later result answers the calls so far."""
        self._unanswered.clear()
