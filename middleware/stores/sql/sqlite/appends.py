"""Conditional appends as rows of a temporary view, whose triggers do the work.

A whole group of appends is then one statement, one thread hop and one sync. A rewrite is a row of a second
view with the same columns.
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
_LOG = f"(SELECT log FROM backscroll_conversations WHERE {statements.KEY})"
_ADD_PARTS = f"""
    INSERT INTO new_parts
        SELECT log, json_extract(value, '$[0]'), json_extract(value, '$[1]'),
            substr(:bodies, json_extract(value, '$[2]'), json_extract(value, '$[3]'))
        FROM {_LOG}, json_each(:cuts)"""
_APPENDING = f"""
    CREATE TEMP TRIGGER {{name}} INSTEAD OF INSERT ON appends WHEN {{condition}} BEGIN
        {{move_head}};
        SELECT refuse(:ticket) WHERE NOT changes();
        {_ADD_PARTS} WHERE changes();
    END;"""
_REPLACED = f"log = {_LOG} AND seq IN (SELECT json_extract(value, '$[0]') FROM json_each(:cuts))"
_REWRITING = f"""
    CREATE TEMP TRIGGER rewriting INSTEAD OF INSERT ON rewrites BEGIN
        {statements.ADVANCE};
        SELECT RAISE(ABORT, 'refused') WHERE NOT changes();
        INSERT INTO backscroll_slots_to_erase SELECT slot FROM backscroll_parts WHERE {_REPLACED};
        DELETE FROM backscroll_parts WHERE {_REPLACED};
        {_ADD_PARTS};
    END;"""


def setup(words: Mapping[str, str]) -> str:
    """The script that creates the views.

    A refused append calls the SQL function `refuse` with its ticket. A refused rewrite raises.
    """
    columns = ", ".join(f"NULL AS {name}" for name in _COLUMNS)
    views = f"CREATE TEMP VIEW appends AS SELECT {columns}; CREATE TEMP VIEW rewrites AS SELECT {columns};"
    create = statements.CREATE.format_map(words)
    creating = _APPENDING.format(name="creating", condition=":expected = 0", move_head=create)
    advancing = _APPENDING.format(name="advancing", condition=":expected != 0", move_head=statements.ADVANCE)
    return views + statements.rewrite(creating + advancing + _REWRITING, "new.{}".format)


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


def statement(view: str, appends: list[Append]) -> tuple[str, list[Any]]:
    """The SQL and values that make these appends. Each one's ticket is its index."""
    values: list[Any] = []
    for ticket, append in enumerate(appends):
        values.append(ticket)
        values += append
    return f"INSERT INTO {view} VALUES {','.join([_PLACEHOLDERS] * len(appends))}", values
