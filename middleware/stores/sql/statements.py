"""The SQL that every dialect shares. `schema` has the tables.

`{names}` are clauses that a dialect fills in, and `:names` are parameters.
"""

import re
from collections.abc import Callable
from typing import Any

Row = Any  # Each driver has a tuple-like type of its own.
Params = dict[str, Any]

KEY = "tenant = :tenant AND id = :id"
_HEAD = "generation, length, turns, created, updated, owner"
_LIVE = "updated >= :cutoff"

HEAD = f"SELECT {_HEAD} FROM backscroll_conversations WHERE {KEY} AND {_LIVE}"
_BEFORE_TAIL = "CASE WHEN length - :limit > :after THEN length - :limit ELSE :after END"
TAIL = f"""
    SELECT seq, part, body, {_HEAD} FROM backscroll_conversations c
    LEFT JOIN backscroll_records r ON r.log = c.log AND seq <= length AND seq > {_BEFORE_TAIL}
    WHERE {KEY} AND {_LIVE}"""
# Oracle's MySQL seeks to a bound that a subquery gives. With it in the join, it reads the whole log.
TAIL_BY_SUBQUERY = TAIL.replace(
    _BEFORE_TAIL, f"(SELECT {_BEFORE_TAIL} FROM backscroll_conversations WHERE {KEY})"
)
READ = f"""
    SELECT seq, part, body FROM backscroll_conversations c JOIN backscroll_records r ON r.log = c.log
    WHERE {KEY} AND {_LIVE} AND generation = :generation AND seq BETWEEN :first AND :last"""
LIST = f"""
    SELECT id, {_HEAD} FROM backscroll_conversations
    WHERE recency >= :oldest AND recency < :below ORDER BY recency DESC LIMIT :limit"""
LIST_OWNED = LIST.replace("recency", "owner_recency")
# It leaves expiry to the caller. Given that filter too, PostgreSQL with stale statistics sorts the range.
OWNERS = """
    SELECT owner, updated FROM backscroll_conversations
    WHERE owner_recency >= :start AND owner_recency < :below ORDER BY owner_recency LIMIT :limit"""
TENANTS = """
    SELECT tenant, updated FROM backscroll_conversations
    WHERE recency >= :start ORDER BY recency LIMIT :limit"""

# An append is one of these two, and then its parts if that changed a row.
CREATE = f"""
    INSERT INTO backscroll_conversations (tenant, id, {_HEAD}, recency, owner_recency)
    VALUES (:tenant, :id, :generation, :length, :turns, :created, :updated, :owner, :recency, :owner_recency)
    {{unless_present}}"""
AS_EXPECTED = f"""
    {KEY} AND {_LIVE} AND generation = :generation AND length = :expected
    AND (owner IS NULL OR owner = :owner)"""
ADVANCE = f"""
    UPDATE backscroll_conversations
    SET length = :length, turns = :turns, created = :created, updated = :updated, recency = :recency,
        owner = :owner, owner_recency = :owner_recency
    WHERE {AS_EXPECTED}"""

DELETE = f"DELETE FROM backscroll_conversations WHERE {KEY} AND {_LIVE}"
EXPIRE = f"DELETE FROM backscroll_conversations WHERE {KEY} AND updated < :cutoff"
EXPIRED = "SELECT tenant, id FROM backscroll_conversations WHERE updated < :cutoff LIMIT :limit"

MARK = """
    INSERT INTO backscroll_deletions VALUES (:fingerprint, :token, :made)
    {on_same_fingerprint} token = :token, made = :made"""
LAST_MARK = "SELECT token FROM backscroll_deletions WHERE fingerprint = :fingerprint AND made >= :cutoff"
SWEEP_MARKS = "DELETE FROM backscroll_deletions WHERE made < :cutoff"

_PARAMETER = re.compile(r"(?<!:):(\w+)")


def parameters(sql: str) -> list[str]:
    """The names of a statement's parameters, each once."""
    return list(dict.fromkeys(_PARAMETER.findall(sql)))


def rewrite(sql: str, placeholder: Callable[[str], str]) -> str:
    """The statement with each `:name` replaced by `placeholder(name)`."""
    return _PARAMETER.sub(lambda match: placeholder(match[1]), sql)
