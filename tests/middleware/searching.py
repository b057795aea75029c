"""Small indexes, and searches of them."""

from middleware.history.records import Entry, Record, Turn
from middleware.recall.corpus import Corpus
from middleware.recall.index import Index
from middleware.recall.question import read_question
from middleware.recall.quotation import quotation
from middleware.recall.search import Search

DAY = 86_400
EVERYTHING = 10**6


def turn(number, question, answer="ok", *, seq=None, at=0, between=()):
    messages = [{"role": "user", "content": question}, *between, {"role": "assistant", "content": answer}]
    record = Record(id="r", at=at, parent=0, turn=number, total=0)
    return Turn(number, messages, 0, 0, [Entry(seq or number, record)], seq=seq or number)


def index_of(turns):
    index = Index()
    index.update(turns)
    return index


def numbered(*texts):
    return [turn(number, text) for number, text in enumerate(texts, 1)]


def apart(*texts):
    """An index with the texts at turns 10, 20 and so on, and small talk between them."""
    return index_of(numbered(*(each for text in texts for each in [*["hmm"] * 9, text])))


def quotes(index, question, below=EVERYTHING, budget=500, exclude=(), after=()):
    corpus = Corpus(index, below)
    if not corpus.length:
        return []
    search = Search(corpus, read_question([*after, question], corpus, today=40), exclude)
    candidates = search.candidates()
    return search.pack(candidates, candidates.scores(), budget)


def found(*arguments, **options):
    """The turns that are quoted from."""
    return sorted({quote.turn for quote in quotes(*arguments, **options)})


def quoted(index, question, **options):
    return quotation(Corpus(index), quotes(index, question, **options))[0]


def best(index, question, **options):
    """What is recalled with room for one short message."""
    return found(index, question, budget=53, **options)
