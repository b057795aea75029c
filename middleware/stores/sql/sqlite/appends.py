"""Conditional appends as rows of a temporary view, whose triggers do the work.

A whole group of appends is then one statement, one thread hop and one sync.
"""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import msgspec

from .. import statements
from ..statements import Params
from ..store import Part

Append = tuple[Any, ...]  # A row of the view, without its ticket.

_HEAD_COLUMNS = statements.parameters(statements.ADVANCE)
_COLUMNS = ["ticket", *_HEAD_COLUMNS, "cuts", "bodies"]
_PLACEHOLDERS = f"({', '.join('?' * len(_COLUMNS))})"
_head_values = itemgetter(*_HEAD_COLUMNS)

# `bodies` is all the parts end to end, and `cuts` has [seq, part, start, length] for each.
_TRIGGER = f"""
    CREATE TEMP TRIGGER {{name}} INSTEAD OF INSERT ON appends WHEN {{condition}} BEGIN
        {{move_head}};
        SELECT refuse(:ticket) WHERE NOT changes();
        INSERT INTO new_parts
            SELECT log, json_extract(value, '$[0]'), json_extract(value, '$[1]'),
                substr(:bodies, json_extract(value, '$[2]'), json_extract(value, '$[3]'))
            FROM (SELECT log FROM backscroll_conversations WHERE {statements.KEY}), json_each(:cuts)
            WHERE changes();
    END;"""


def setup(words: Mapping[str, str]) -> str:
    """The script that creates the view. A refused append calls the SQL function `refuse` with its ticket."""
    view = f"CREATE TEMP VIEW appends AS SELECT {', '.join(f'NULL AS {name}' for name in _COLUMNS)};"
    create = statements.CREATE.format_map(words)
    creating = _TRIGGER.format(name="creating", condition=":expected = 0", move_head=create)
    advancing = _TRIGGER.format(name="advancing", condition=":expected != 0", move_head=statements.ADVANCE)
    return view + statements.rewrite(creating + advancing, "new.{}".format)


def encode(params: Params, parts: list[Part]) -> Append:
    cuts = []
    bodies = bytearray()
    for seq, part, body in parts:
        cuts.append((seq, part, len(bodies) + 1, len(body)))
        bodies += body
    return (*_head_values(params), msgspec.json.encode(cuts).decode(), bodies)


def size(append: Append) -> int:
    """The bytes of its records."""
    return len(append[-1])


def statement(appends: list[Append]) -> tuple[str, list[Any]]:
    """The SQL and values that make these appends. Each one's ticket is its index."""
    values: list[Any] = []
    for ticket, append in enumerate(appends):
        values.append(ticket)
        values += append
    return f"INSERT INTO appends VALUES {','.join([_PLACEHOLDERS] * len(appends))}", values
