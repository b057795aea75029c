"""Whether a model's answer may take the place of a summary. A refusal or a title must not.

A real rewrite keeps many of the summary's words, and a refusal few. We may misjudge one, so an answer that
seems unlike the summary is kept too, as a part of its own. The next answer is judged against each part.
"""

from ..messages.tokens import count
from ..recall.terms import Vocabulary

_BETWEEN_PARTS = "\n[later]\n"
_LIST_LINES = 3


def rewritten(summary: str, answer: str, limit: int) -> str:
    """The answer, after those parts of a summary that it does not replace."""
    parts = summary.split(_BETWEEN_PARTS)
    replaced = [part for part in parts if may_replace(part, answer, limit)]
    # A model that rewrote the bulk of the summary left out a short remark on purpose.
    remark_tokens = max(map(count, replaced), default=0) // 4
    kept = [part for part in parts if part not in replaced and count(part) > remark_tokens]
    return _BETWEEN_PARTS.join([*kept, answer])


def may_replace(summary: str, answer: str, limit: int) -> bool:
    """`limit` is the tokens that a summary may have."""
    is_long = count(answer) > min(count(summary), limit) // 4
    return (is_long or _has_structure(answer)) and _have_words_in_common(summary, answer)


def _has_structure(text: str) -> bool:
    lines = [line for line in text.splitlines() if line.strip()]
    return len(lines) >= _LIST_LINES or text.startswith("{")


def _have_words_in_common(summary: str, answer: str) -> bool:
    """Whether a third of the words of either are in the other. Stop words and endings do not count."""
    old, new = map(set, Vocabulary().terms_of([summary, answer]).keys)
    return 3 * len(old & new) >= min(len(old), len(new))
