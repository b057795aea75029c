"""From text to search terms, in whatever language it is written.

A text is stemmed in the language that its stop words suggest, and its terms name that language. A
question is too short to judge, so it is stemmed in every language that it is searched against. A word
that was indexed therefore finds itself, even where the guess was wrong.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from itertools import chain
from typing import NamedTuple, TypeVar

from Stemmer import Stemmer

from .lexicon import BASE_FORMS, STOP_WORDS, UNSPACED_STOP_WORDS

Term = str  # "language stem", or what is not stemmed: an identifier, a bigram, an ideograph.
T = TypeVar("T")

_QUESTION_WORDS = 48

_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003134f"
_SYLLABLES = "\u3041-\u3096", "\u30a1-\u30fa\u30fc", "\uac00-\ud7a3"  # Hiragana, katakana, Hangul.
_RUN = re.compile("|".join(f"[{script}]+" for script in (_HAN, *_SYLLABLES)))
_IDEOGRAPH = re.compile(f"[{_HAN}]")
_FILLER = re.compile("|".join(sorted(UNSPACED_STOP_WORDS, key=len, reverse=True)))
_WORD = re.compile(r"[^\W_]{1,64}")
_IDENTIFIER = re.compile(r"(?<![^\W_])[^\W_]++(?:(?:_++|[-.@])[^\W_]++)+")
_JOINT = re.compile(r"[-.@_][^\W_]")  # Much quicker to rule out than an identifier.
_ACCENT = re.compile("[\u0300-\u036f]")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")  # Tool calls and results are mostly JSON.
_PLAIN = str.maketrans({"ß": "ss", "œ": "oe", "ł": "l", "ø": "o", "đ": "d", "ı": "i"})


class Sought(NamedTuple):
    """A word of a question: any of its terms is a match."""

    terms: set[Term]
    weight: float = 1

    @property
    def stems(self) -> set[str]:
        """The terms without their languages."""
        return {term.rpartition(" ")[2] for term in self.terms}


def terms_of(text: str) -> tuple[list[Term], list[str]]:
    """The terms of a text, with repeats, and the languages that they are in."""
    words, identifiers, runs = _split(text)
    languages = _guess(words)
    terms = identifiers + _bigrams(runs) + _IDEOGRAPH.findall("".join(runs))
    for language in languages:
        stop = _STOP[language]
        terms += _stems([word for word in words if word not in stop], language)
    return terms, languages


def sought_in(question: str, languages: Collection[str]) -> list[Sought]:
    """What to look for in texts of these languages. Of a long question, only the first and last words."""
    words, identifiers, runs = _split(question)
    stop = _question_stop_words(words)
    words = [word for word in words if word not in stop]
    # An identifier made of stop words counts only with an underscore: `get_all` does, "est-ce" does not.
    identifiers = [name for name in identifiers if "_" in name or not stop.issuperset(_WORD.findall(name))]
    # A lone ideograph is a word. Within a run it is only part of one, and would match too much.
    pieces = _bigrams(runs) + [run for run in runs if _IDEOGRAPH.fullmatch(run)]
    sought = [Sought({identifier}, weight=2) for identifier in _first_and_last(identifiers)]
    sought += [Sought({piece}) for piece in _first_and_last(pieces)]
    for word in _first_and_last(words):
        sought.append(Sought({term for language in languages for term in _stems([word], language)}))
    return sought


def ends(items: list[T], limit: int) -> list[T]:
    """At most `limit` items: the first and the last ones."""
    return items if len(items) <= limit else items[: limit // 2] + items[-limit // 2 :]


def fold(text: str) -> str:
    """The text without case or accents, as it stands in terms."""
    return _unaccent(_normal(text))


def _first_and_last(words: list[str]) -> list[str]:
    """The distinct words, less the middle ones if there are too many."""
    return ends(list(dict.fromkeys(words)), _QUESTION_WORDS)


def _question_stop_words(words: list[str]) -> frozenset[str]:
    """The words to ignore in a question: those that all its likeliest languages ignore."""
    for stop in _STOP.values():
        if stop.issuperset(words):  # It has nothing else, as with a bare "danke".
            return stop
    return frozenset.intersection(*(_STOP[language] for language in _guess(words)))


def _split(text: str) -> tuple[list[str], list[str], list[str]]:
    """Words, identifiers (whose parts are also words), and runs of a script that has no spaces."""
    text = _normal(text)
    runs = []
    if not text.isascii() and _RUN.search(text):
        runs = _RUN.findall(_FILLER.sub(" ", text))
        text = _RUN.sub(" ", text)
    names = _IDENTIFIER.findall(text) if _JOINT.search(text) else []
    identifiers = [_unaccent(name) for name in names]
    # `self.parse_config` is also `parse_config`.
    identifiers += [
        part for name in identifiers if "." in name for part in name.split(".") if not part.isalnum()
    ]
    return _WORD.findall(text), identifiers, runs


def _guess(words: list[str]) -> list[str]:
    """The likeliest languages. English starts one ahead, so that one "son" or "Dan" does not rule it out."""
    stop_words = _LANGUAGES_OF.keys() & words
    votes = Counter(chain(["english"], *(_LANGUAGES_OF[word] for word in stop_words)))
    most = max(votes.values())
    return sorted(language for language, count in votes.items() if count == most)


def _stems(words: list[str], language: str) -> list[Term]:
    stemmer = Stemmer(language, maxCacheSize=0)  # Cheap to make, and not to be shared between threads.
    regular = map(BASE_FORMS.get, words, words) if language == "english" else words  # "went" is "go".
    stems = stemmer.stemWords(regular)
    # A stemmer needs the accents, but people often leave them out: an accented word may have two stems.
    for position, word in enumerate(words):
        if not word.isascii():
            stems[position] = _unaccent(stems[position])
            plain_stem = _unaccent(stemmer.stemWord(_unaccent(word)))
            if plain_stem != stems[position]:
                stems.append(plain_stem)
    return [f"{language} {stem}" for stem in stems]


def _bigrams(runs: list[str]) -> list[str]:
    return [run[start : start + 2] for run in runs for start in range(len(run) - 1)]


def _normal(text: str) -> str:
    """The text in lower case and Unicode's compatibility form, with JSON's escapes read."""
    text = _ESCAPE.sub(_unescaped, text)
    if text.isascii():
        return text.lower()
    # Normalising a run of accents takes quadratic time, so it goes by slices.
    slices = (text[start : start + 512] for start in range(0, len(text), 512))
    return _ACCENT.sub("", "".join(map(_compatible, slices)).lower())


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code, 16)) if code else " "


def _compatible(piece: str) -> str:
    """A slice in NFKC, unless that swells it: one ligature can become 18 characters."""
    normal = unicodedata.normalize("NFKC", piece)
    return normal if len(normal) <= 1024 else piece


def _unaccent(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", text))).translate(_PLAIN)


_STOP = {language: frozenset([*words, *map(_unaccent, words)]) for language, words in STOP_WORDS.items()}
# For each stop word, the languages in which it is one.
_LANGUAGES_OF = {
    word: [language for language, stop in _STOP.items() if word in stop]
    for word in frozenset.union(*_STOP.values())
}
