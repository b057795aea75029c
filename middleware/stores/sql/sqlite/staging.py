"""A large append, written in pieces. SQLite has one writer, and other appends get their turn between them.

The pieces go under a **stage**: a negative number in place of a log's, which no read can reach. One last,
short statement moves the head and hands all the parts to the real log. So the append is still all or nothing.

A stage that is not adopted is discarded, and its text is erased like a deleted conversation's. A process
that opens the file discards every stage, since a crash may have left some. If one was still in use, its
writer finds it short at the last step, and starts again.
"""

import secrets
import sqlite3
from collections.abc import Mapping

import aiosqlite

from .. import statements
from ..statements import Params
from ..store import Part
from . import appends
from .connection import query

MOST_PARTS = 2000  # In an append that is not staged: some 15 ms of the writer's time.
ALL = range(-(2**62), 0)  # Every stage.
HAS_ANY = "SELECT 1 FROM backscroll_parts WHERE log < 0 LIMIT 1"
DISCARD = "INSERT INTO discards VALUES (:first, :last)"

_PARTS_A_PIECE = 1000
_REFUSED, _DISCARDED = "refused", "discarded"
_COLUMNS = [*statements.parameters(statements.ADVANCE), "stage", "size"]

_ADD_PIECE = appends.ADD_PARTS.format(log="(SELECT :stage AS log)")
_ADOPT = f"INSERT INTO adoptions VALUES ({', '.join(f':{name}' for name in _COLUMNS)})"
_ADOPTING = f"""
    CREATE TEMP TRIGGER {{name}} INSTEAD OF INSERT ON adoptions WHEN {{condition}} BEGIN
        SELECT RAISE(ABORT, '{_DISCARDED}')
            WHERE :size != (SELECT total(used) FROM backscroll_parts WHERE log = :stage);
        {{move_head}};
        SELECT RAISE(ABORT, '{_REFUSED}') WHERE NOT changes();
        UPDATE backscroll_parts SET log = {appends.LOG} WHERE log = :stage;
    END;"""
_DISCARDING = """
    CREATE TEMP VIEW discards (first, last) AS VALUES (0, 0);
    CREATE TEMP TRIGGER discarding INSTEAD OF INSERT ON discards BEGIN
        INSERT INTO backscroll_slots_to_erase
            SELECT slot FROM backscroll_parts WHERE log BETWEEN :first AND :last;
        DELETE FROM backscroll_parts WHERE log BETWEEN :first AND :last;
    END;"""


def setup(words: Mapping[str, str]) -> str:
    """The script that creates the views."""
    view = f"CREATE TEMP VIEW adoptions AS SELECT {', '.join(f'NULL AS {name}' for name in _COLUMNS)};"
    triggers = appends.head_triggers(_ADOPTING, "adoptions", words) + _DISCARDING
    return view + statements.rewrite(triggers, "new.{}".format)


def new_stage() -> int:
    return ALL.start + secrets.randbelow(len(ALL))


async def append(writer: aiosqlite.Connection, stage: int, params: Params, parts: list[Part]) -> bool | None:
    """Whether the head was as expected. None if the stage was discarded meanwhile."""
    size = 0
    for start in range(0, len(parts), _PARTS_A_PIECE):
        cuts, bodies = appends.join(parts[start : start + _PARTS_A_PIECE])
        await query(writer, _ADD_PIECE, {"stage": stage, "cuts": cuts, "bodies": bodies})
        size += len(bodies)
    try:
        await query(writer, _ADOPT, params | {"stage": stage, "size": size})
    except sqlite3.IntegrityError as error:
        return None if str(error) == _DISCARDED else False
    return True
