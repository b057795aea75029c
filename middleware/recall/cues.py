"""Words that show what kind of message or question a text is.

A cue only changes the order of what is found, or adds to it. So a language that has none here loses nothing.
"""

from collections.abc import Iterable
from typing import NamedTuple

MONTHS = "january february march april may june july august september october november december"


class Cue(NamedTuple):
    words: frozenset[str]
    unspaced: list[str]  # Chinese and Japanese, which are looked for anywhere in a text.

    @classmethod
    def of(cls, words: str, unspaced: str = "") -> "Cue":
        return cls(frozenset(words.split()), unspaced.split())

    def is_in(self, text: str, words: Iterable[str]) -> bool:
        """`words` are those of the text, in lower case."""
        if not self.words.isdisjoint(words):
            return True
        return not text.isascii() and any(piece in text for piece in self.unspaced)


FIRST_PERSON = Cue.of("i me my mine we our ich mein meine je j mon ma mes yo mi mis eu meu minha я мой моя")
WHEN = Cue.of("when ago date")
TIME = Cue.of(f"""
    {MONTHS} yesterday today tonight tomorrow ago last next recently since week weeks weekend month months
    year years monday tuesday wednesday thursday friday saturday sunday spring summer autumn winter""")
POINTS_BACK = Cue.of(
    """
    it its that this those these they them their there then he him his she her more else again
    es dort dabei davon damals mehr ça cela là eso esa ese allí más isso lá это там тогда""",
    "那 它 他 她 それ その そこ",
)
THANKS = Cue.of(
    """
    thanks thank thx cheers bye goodbye hello hi hey danke dank tschüss hallo merci revoir bonjour gracias
    adiós hola obrigado obrigada tchau grazie ciao bedankt tack takk kiitos dziękuję спасибо привет""",
    "谢 謝 你好 再见 再見 ありがとう こんにちは さようなら",
)
CORRECTS = Cue.of(
    """
    actually correction instead meant mistake wrong typo scratch sorry oops wait anymore longer changed
    switched moved rescheduled postponed cancelled canceled updated update now
    korrektur eigentlich stattdessen geändert verschoben jetzt finalement plutôt changé erreur maintenant
    corrección realidad cambiado cambió ahora correção verdade mudou agora correzione invece cambiato adesso
    поправка ошибся ошиблась вместо теперь""",
    "其实 其實 更正 改成 改为 改到 错了 訂正 変更 やっぱり 間違",
)


def asks(text: str) -> bool:
    return "?" in text or "？" in text
