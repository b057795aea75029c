"""The schema and the SQL that every dialect shares.

`{names}` are column types and clauses that a dialect fills in, and `:names` are parameters. Keys are
bytes, so that no collation can merge two. A record is stored in parts of a size that suits the dialect.

`recency` is the tenant, `updated` and the id in one sortable value. Given an index of three columns
instead, MySQL reaches a later page by scanning from the newest entry, and PostgreSQL with stale statistics
uses it to look up a single key.
"""

import re
from collections.abc import Callable
from typing import Any

Row = Any  # Each driver has a tuple-like type of its own.
Params = dict[str, Any]

VERSIONS = "CREATE TABLE IF NOT EXISTS backscroll_migrations (version INTEGER PRIMARY KEY) {table}"
VERSION = "SELECT COALESCE(MAX(version), 0) FROM backscroll_migrations"
MIGRATED = "INSERT INTO backscroll_migrations VALUES ({version})"

# By format version. MySQL cannot roll back a schema change, so every step must be safe to repeat.
MIGRATIONS = {
    1: [
        """CREATE TABLE IF NOT EXISTS backscroll_conversations (
            log {serial} PRIMARY KEY,
            tenant {key} NOT NULL,
            id {key} NOT NULL,
            generation BIGINT NOT NULL,
            length BIGINT NOT NULL,
            turns BIGINT NOT NULL,
            created BIGINT NOT NULL,
            updated BIGINT NOT NULL,
            recency {key} NOT NULL UNIQUE,
            UNIQUE (tenant, id)
        ) {table}""",
        """CREATE TABLE IF NOT EXISTS backscroll_records (
            log BIGINT NOT NULL,
            seq BIGINT NOT NULL,
            part INTEGER NOT NULL,
            body {blob} NOT NULL,
            PRIMARY KEY (log, seq, part),
            FOREIGN KEY (log) REFERENCES backscroll_conversations (log) ON DELETE CASCADE
        ) {table}""",
    ],
}

KEY = "tenant = :tenant AND id = :id"
_HEAD = "generation, length, turns, created, updated"
_LIVE = "updated >= :horizon"

HEAD = f"SELECT {_HEAD} FROM backscroll_conversations WHERE {KEY} AND {_LIVE}"
TAIL = f"""
    SELECT seq, part, body, {_HEAD} FROM backscroll_conversations c
    LEFT JOIN backscroll_records r ON r.log = c.log AND seq <= length
        AND seq > CASE WHEN length - :limit > :after THEN length - :limit ELSE :after END
    WHERE {KEY} AND {_LIVE}"""
READ = f"""
    SELECT seq, part, body FROM backscroll_conversations c JOIN backscroll_records r ON r.log = c.log
    WHERE {KEY} AND {_LIVE} AND generation = :generation AND seq BETWEEN :first AND :last"""
LIST = f"""
    SELECT id, {_HEAD} FROM backscroll_conversations
    WHERE recency >= :oldest AND recency < :below ORDER BY recency DESC LIMIT :limit"""
TENANTS = f"SELECT DISTINCT tenant FROM backscroll_conversations WHERE {_LIVE}"

# An append is one of these two, and then its parts if that changed a row.
CREATE = f"""
    INSERT INTO backscroll_conversations (tenant, id, {_HEAD}, recency)
    VALUES (:tenant, :id, :generation, :length, :turns, :created, :updated, :recency) {{unless_present}}"""
ADVANCE = f"""
    UPDATE backscroll_conversations
    SET length = :length, turns = :turns, created = :created, updated = :updated, recency = :recency
    WHERE {KEY} AND {_LIVE} AND generation = :generation AND length = :expected"""

DELETE = f"DELETE FROM backscroll_conversations WHERE {KEY} AND {_LIVE}"
EXPIRE = f"DELETE FROM backscroll_conversations WHERE {KEY} AND updated < :horizon"
EXPIRED = "SELECT tenant, id FROM backscroll_conversations WHERE updated < :horizon LIMIT :limit"

_PARAMETER = re.compile(r"(?<!:):(\w+)")


def parameters(sql: str) -> list[str]:
    """The names of a statement's parameters, each once."""
    return list(dict.fromkeys(_PARAMETER.findall(sql)))


def rewrite(sql: str, placeholder: Callable[[str], str]) -> str:
    return _PARAMETER.sub(lambda match: placeholder(match[1]), sql)
