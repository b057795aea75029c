"""The tables, and the migrations that bring a database up to them.

There are two version numbers. `backscroll_migrations` lists the changes made to the tables, and
`backscroll_format` holds the format of the records in them. A later one of either is refused.

Keys are bytes, so that no collation can merge two. A record is stored in parts of a size that suits the
dialect. `recency` is the tenant, `updated` and the id in one sortable value. Given an index of three
columns instead, MySQL reaches a later page by scanning from the newest entry, and PostgreSQL with stale
statistics uses it to look up a single key. `owner_recency` is the same with the owner after the tenant.
It is NULL for a conversation that has none, whose appends then leave its index alone.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ..backend import check_format
from ..base import FORMAT
from .statements import Row

Run = Callable[[str], Awaitable[Sequence[Row]]]

MIGRATION_TIMEOUT = 600  # Seconds. It may have to index every conversation.

_CREATE_MIGRATIONS = "CREATE TABLE IF NOT EXISTS backscroll_migrations (version INTEGER PRIMARY KEY) {table}"

# MySQL cannot roll back a change to a table, so every step must be safe to repeat.
_MIGRATIONS = {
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
    2: [
        "CREATE TABLE IF NOT EXISTS backscroll_format (version INTEGER PRIMARY KEY) {table}",
        """CREATE TABLE IF NOT EXISTS backscroll_deletions (
            fingerprint {key} NOT NULL PRIMARY KEY,
            token BIGINT NOT NULL,
            made BIGINT NOT NULL
        ) {table}""",
    ],
    3: [],  # Each dialect has its own steps: `ADD_OWNERS`, or the like.
}
ADD_OWNERS = [
    "ALTER TABLE backscroll_conversations ADD COLUMN owner {key}",
    "ALTER TABLE backscroll_conversations ADD COLUMN owner_recency {key}",
    """CREATE INDEX backscroll_owners ON backscroll_conversations (owner_recency)
        WHERE owner_recency IS NOT NULL""",
]
_LATEST_MIGRATION = max(_MIGRATIONS)


@dataclass(frozen=True)
class Schema:
    """The tables as one dialect spells them."""

    words: Mapping[str, str]  # For the `{names}` in the migrations and the statements.
    find_migrations_table: str  # A query that gives a row only if `backscroll_migrations` exists.
    own_steps: Mapping[int, Sequence[str]] = field(default_factory=dict)  # To follow the shared ones.

    async def is_current(self, run: Run) -> bool:
        """Whether there is nothing to migrate. It only reads, so a read-only database can be opened."""
        if not await run(self.find_migrations_table):
            return False
        if await _last_migration(run) < _LATEST_MIGRATION:
            return False
        return await _record_format(run) == FORMAT

    async def migrate(self, run: Run) -> None:
        """Bring the database up to date. The caller holds a lock that keeps other processes out."""
        await run(_CREATE_MIGRATIONS.format_map(self.words))
        for number in range(await _last_migration(run) + 1, _LATEST_MIGRATION + 1):
            for step in (*_MIGRATIONS[number], *self.own_steps.get(number, ())):
                await run(step.format_map(self.words))
            await run(f"INSERT INTO backscroll_migrations VALUES ({number})")
        if await _record_format(run) < FORMAT:
            await run(f"INSERT INTO backscroll_format VALUES ({FORMAT})")


async def _last_migration(run: Run) -> int:
    [(number,)] = await run("SELECT COALESCE(MAX(version), 0) FROM backscroll_migrations")
    check_format(number, _LATEST_MIGRATION, "the store's schema")
    return int(number)


async def _record_format(run: Run) -> int:
    [(version,)] = await run("SELECT COALESCE(MAX(version), 0) FROM backscroll_format")
    check_format(version)
    return int(version)
