"""From text to search terms, in whatever language it is written.

A text is stemmed in the language that its stop words suggest, and its terms name that language. A
question is too short to judge, so it is stemmed in every language that it is searched against. A word
that was indexed therefore finds itself, even where the guess was wrong.

A term is kept only as its key: a hash of its family, then a hash of the term itself. A family is the stems
that start with the same four letters, such as those of "painter" and "painting". So its keys lie together.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar
from zlib import crc32

from Stemmer import Stemmer

from .lexicon import BASE_FORMS, STOP_WORDS, UNSPACED_STOP_WORDS

T = TypeVar("T")

FAMILY_BITS, TERM_BITS = 22, 16
_FAMILY_LETTERS = 4
_QUESTION_WORDS = 48
_REMEMBERED_WORDS = 50_000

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
    """A word of a question: a term with any of its keys is a match."""

    word: str
    keys: tuple[int, ...]
    weight: float = 1


class Terms(NamedTuple):
    """What was found in the passages of one text."""

    keys: list[list[int]]  # For each passage, with repeats.
    words: set[str]  # In lower case, stop words too.
    languages: list[str]


class Vocabulary:
    """Finds the terms of many texts, and stems each word once. It holds their words, so it is never kept."""

    def __init__(self) -> None:
        self._stemmed: dict[str, _Stemmed] = {}

    def terms_of(self, passages: Sequence[str]) -> Terms:
        parts = list(map(_split, passages))
        all_words = set(chain.from_iterable(words for words, _, _ in parts))
        languages = _guess(all_words)
        found = []
        for words, identifiers, runs in parts:
            keys = list(map(_key, identifiers))
            if runs:
                keys += map(_key, _bigrams(runs) + _IDEOGRAPH.findall("".join(runs)))
            for language in languages:
                keys += chain.from_iterable(map(self._in(language).__getitem__, words))
            found.append(keys)
        return Terms(found, all_words, languages)

    def _in(self, language: str) -> "_Stemmed":
        if not 0 < len(self._stemmed.get(language, ())) < _REMEMBERED_WORDS:
            self._stemmed[language] = _Stemmed(language)
        return self._stemmed[language]


class _Stemmed(dict[str, tuple[int, ...]]):
    """The keys of words in one language. Stop words have none."""

    def __init__(self, language: str) -> None:
        super().__init__(dict.fromkeys(_STOP[language], ()))
        self._keys_of = partial(_keys_of, language=language, stemmer=_stemmer(language))

    def __missing__(self, word: str) -> tuple[int, ...]:
        keys = self[word] = self._keys_of(word)
        return keys


def sought_in(question: str, languages: Collection[str]) -> list[Sought]:
    """What to look for in texts of these languages. Of a long question, only the first and last words."""
    words, identifiers, runs = _split(question)
    stop = _question_stop_words(words)
    words = [word for word in words if word not in stop]
    # An identifier made of stop words counts only with an underscore: `get_all` does, "est-ce" does not.
    identifiers = [name for name in identifiers if "_" in name or not stop.issuperset(_WORD.findall(name))]
    # A lone ideograph is a word. Within a run it is only part of one, and would match too much.
    pieces = _bigrams(runs) + [run for run in runs if _IDEOGRAPH.fullmatch(run)]
    sought = [Sought(name, (_key(name),), weight=2) for name in _first_and_last(identifiers)]
    sought += [Sought(piece, (_key(piece),)) for piece in _first_and_last(pieces)]
    stemmers = {language: _stemmer(language) for language in sorted(languages)}
    for word in _first_and_last(words):
        keys = chain.from_iterable(_keys_of(word, *each) for each in stemmers.items())
        sought.append(Sought(word, tuple(keys)))
    return sought


def words_in(text: str) -> list[str]:
    """The words of a text, in lower case."""
    return _WORD.findall(_normal(text))


def ends(items: list[T], limit: int) -> list[T]:
    """At most `limit` items: the first and the last ones."""
    return items if len(items) <= limit else items[: limit // 2] + items[-limit // 2 :]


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


def _guess(words: Collection[str]) -> list[str]:
    """The likeliest languages. English starts one ahead, so that one "son" or "Dan" does not rule it out."""
    stop_words = _LANGUAGES_OF.keys() & words
    votes = Counter(chain(["english"], *(_LANGUAGES_OF[word] for word in stop_words)))
    most = max(votes.values())
    return sorted(language for language, count in votes.items() if count == most)


def _stemmer(language: str) -> Stemmer:
    return Stemmer(language, maxCacheSize=0)  # Cheap to make, and not to be shared between threads.


def _keys_of(word: str, language: str, stemmer: Stemmer) -> tuple[int, ...]:
    if language == "english":
        word = BASE_FORMS.get(word, word)  # "went" is "go".
    if word.isascii():
        return (_key(stemmer.stemWord(word), language),)
    # A stemmer needs the accents, but people often leave them out: an accented word may have two stems.
    stems = {_unaccent(stemmer.stemWord(form)) for form in (word, _unaccent(word))}
    return tuple(_key(stem, language) for stem in sorted(stems))


def _key(term: str, language: str = "") -> int:
    """Unlike `hash`, it is the same on every replica. Numbers and identifiers are families of one."""
    family = term[:_FAMILY_LETTERS] if term.isalpha() else term
    family_hash = crc32(f"{language} {family}".encode()) % (1 << FAMILY_BITS)
    return family_hash << TERM_BITS | crc32(term.encode()) % (1 << TERM_BITS)


def _bigrams(runs: list[str]) -> list[str]:
    return [run[start : start + 2] for run in runs for start in range(len(run) - 1)]


def _normal(text: str) -> str:
    """The text in lower case and Unicode's compatibility form, with JSON's escapes read."""
    if "\\" in text:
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
