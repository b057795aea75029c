"""Notes what a prompt was made of, to be stored with its reply."""

from ..history.log import Log
from ..history.records import POLICY_CODES, Additions, Receipt, number_of
from ..prompt import MemoryPrompt
from .request import RouteMemory


def receipt_for(prompt: MemoryPrompt, route: RouteMemory, planned_on: Log, log: Log) -> Receipt | None:
    """`log` is the one that is written to. None if the prompt came from one that has since expired."""
    end = None
    if log is not planned_on:
        if planned_on.head and not (log.head and log.head.generation == planned_on.head.generation):
            return None
        end = planned_on.length
    policy, pin, history = route.policy, prompt.pin, prompt.history
    additions = Additions(
        has_note=bool(prompt.note),
        summary=pin.summary if prompt.digest else 0,
        quotes=tuple(pin.quotes) if prompt.recalled else (),
        shortened_to=history[-1].tokens if history and history[-1].is_shortened else 0,
        end=end,
    )
    return Receipt(
        route.name,
        POLICY_CODES[policy.policy],
        policy.turns or 0,
        policy.max_tokens or 0,
        pin.room,
        prompt.tokens,
        _runs_sent(prompt),
        additions,
    )


def _runs_sent(prompt: MemoryPrompt) -> tuple[tuple[int, int], ...]:
    history, examples = prompt.history, prompt.pin.examples
    if history and not examples:
        first, last = history[0].number, history[-1].number
        if last - first + 1 == len(history):  # The usual case needs no look at each turn.
            return ((first, last),)
    runs: list[tuple[int, int]] = []
    for number in sorted({*examples, *map(number_of, history)}):
        if runs and runs[-1][1] == number - 1:
            runs[-1] = runs[-1][0], number
        else:
            runs.append((number, number))
    return tuple(runs)
