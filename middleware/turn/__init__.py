"""One request: a `TurnRequest` goes in, the reply goes to the client, and a `TurnReport` comes out.

- pipeline.py   the steps in order: queue, load, prompt, upstream, capture, commit. Start here.
- request.py    what was asked, and on which route
- gates.py      the queue of each conversation
- exchange.py   what the request adds to its conversation: builds the prompt, and stores the turn
    - sent.py        sorts the request's messages
    - planner.py     loads the turns that `reconcile/` needs, and spots a retry
    - system.py      chooses the system prompt
    - recording.py   lays out the records to store
    - receipt.py     notes what the prompt was made of, to be stored with the reply
- upstream.py   the interface of whoever answers
- retries.py    what to try when the provider refuses a prompt
    - lessons.py     what refusals have taught
- capture.py    passes the reply on, holding back its end until it is stored
- client.py     the client's end of the connection, and the `Line` that is a shortcut to it
- report.py     what happened, for logs and metrics
"""

from ..recall import Embedder
from ..summaries import Answer, SummaryModel
from .client import Line
from .report import TurnReport
from .request import MemoryHeaders, RouteMemory, TurnRequest
from .upstream import Upstream, ask_for_embeddings, ask_model

__all__ = [
    "Answer",
    "Embedder",
    "Line",
    "MemoryHeaders",
    "RouteMemory",
    "SummaryModel",
    "TurnReport",
    "TurnRequest",
    "Upstream",
    "ask_for_embeddings",
    "ask_model",
]
