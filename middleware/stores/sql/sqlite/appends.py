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
LOG = f"(SELECT log FROM backscroll_conversations WHERE {statements.KEY})"
ADD_PARTS = """
    INSERT INTO new_parts
        SELECT log, json_extract(value, '$[0]'), json_extract(value, '$[1]'),
            substr(:bodies, json_extract(value, '$[2]'), json_extract(value, '$[3]'))
        FROM {log}, json_each(:cuts)"""
_ADD_TO_LOG = ADD_PARTS.format(log=LOG)
_APPENDING = f"""
    CREATE TEMP TRIGGER {{name}} INSTEAD OF INSERT ON appends WHEN {{condition}} BEGIN
        {{move_head}};
        SELECT refuse(:ticket) WHERE NOT changes();
        {_ADD_TO_LOG} WHERE changes();
    END;"""
_REPLACED = f"log = {LOG} AND seq IN (SELECT json_extract(value, '$[0]') FROM json_each(:cuts))"
_REWRITING = f"""
    CREATE TEMP TRIGGER rewriting INSTEAD OF INSERT ON rewrites BEGIN
        {statements.ADVANCE};
        SELECT RAISE(ABORT, 'refused') WHERE NOT changes();
        INSERT INTO backscroll_slots_to_erase SELECT slot FROM backscroll_parts WHERE {_REPLACED};
        DELETE FROM backscroll_parts WHERE {_REPLACED};
        {_ADD_TO_LOG};
    END;"""


def setup(words: Mapping[str, str]) -> str:
    """The script that creates the views.

    A refused append calls the SQL function `refuse` with its ticket. A refused rewrite raises.
    """
    columns = ", ".join(f"NULL AS {name}" for name in _COLUMNS)
    views = f"CREATE TEMP VIEW appends AS SELECT {columns}; CREATE TEMP VIEW rewrites AS SELECT {columns};"
    triggers = head_triggers(_APPENDING, "appends", words) + _REWRITING
    return views + statements.rewrite(triggers, "new.{}".format)


def head_triggers(template: str, view: str, words: Mapping[str, str]) -> str:
    """A view's two triggers: one that creates a conversation's head, and one that advances it."""
    create, advance = statements.CREATE.format_map(words), statements.ADVANCE
    creating = template.format(name=f"{view}_creating", condition=":expected = 0", move_head=create)
    advancing = template.format(name=f"{view}_advancing", condition=":expected != 0", move_head=advance)
    return creating + advancing


def encode(params: Params, parts: list[Part]) -> Append:
    return *_head_values(params), *join(parts)


def join(parts: list[Part]) -> tuple[str, bytearray]:
    """Their `cuts` and their `bodies`."""
    cuts = []
    bodies = bytearray()
    for seq, part, body in parts:
        cuts.append((seq, part, len(bodies) + 1, len(body)))
        bodies += body
    return msgspec.json.encode(cuts).decode(), bodies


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
