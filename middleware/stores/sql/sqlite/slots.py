"""Where SQLite keeps the text of records, so that erasing it leaves no copy.

When rows are deleted or grow, SQLite moves their neighbours to other pages, and leaves the old images in
the unused middle of a page. `secure_delete` does not reach those, and only rewriting the file would.

So text lives in slots, which never move: a slot is added at the end of its table, keeps its size for
ever, and is never deleted. Erasing overwrites it with zeros where it is, and a later record reuses it.

    backscroll_parts            which slot holds each part of a record, and how much of the slot is used
    backscroll_slots_to_erase   slots of deleted or replaced records that still hold their text
    backscroll_free_slots       zeroed slots, by size

A slot is named in exactly one of the three. Triggers keep that so within a single statement.
"""

PART_SIZE = 1600  # A row that doesn't fit starts a new page, so this bounds a page's slack to a fifth.
# A part may be spread over small slots, two triggers deeper for each, and SQLite stops at a depth of 1,000.
_LEAST_SLOT_SIZE = 32

MIGRATION = [
    "ALTER TABLE backscroll_records RENAME TO backscroll_old_records",
    "CREATE TABLE backscroll_slots (slot INTEGER PRIMARY KEY, bytes BLOB NOT NULL)",
    """CREATE TABLE backscroll_parts (
        log INTEGER, seq INTEGER, part INTEGER, slot INTEGER NOT NULL, used INTEGER NOT NULL,
        PRIMARY KEY (log, seq, part)
    ) WITHOUT ROWID""",
    "CREATE TABLE backscroll_slots_to_erase (slot INTEGER PRIMARY KEY)",
    "CREATE TABLE backscroll_free_slots (size INTEGER, slot INTEGER, PRIMARY KEY (size, slot)) WITHOUT ROWID",
    "CREATE TABLE backscroll_probe (id INTEGER PRIMARY KEY, filler BLOB)",
    # The shared statements read this as they would the table of the other dialects.
    """CREATE VIEW backscroll_records AS
        SELECT log, seq, part,
            (SELECT substr(bytes, 1, used) FROM backscroll_slots WHERE slot = p.slot) AS body
        FROM backscroll_parts p""",
    """CREATE TRIGGER backscroll_deleted AFTER DELETE ON backscroll_conversations BEGIN
        INSERT INTO backscroll_slots_to_erase SELECT slot FROM backscroll_parts WHERE log = old.log;
        DELETE FROM backscroll_parts WHERE log = old.log;
    END""",
    """CREATE TRIGGER backscroll_erased AFTER DELETE ON backscroll_slots_to_erase BEGIN
        UPDATE backscroll_slots SET bytes = zeroblob(length(bytes)) WHERE slot = old.slot;
        INSERT INTO backscroll_free_slots
            SELECT length(bytes), slot FROM backscroll_slots WHERE slot = old.slot;
    END""",
]

HAS_SLOTS_TO_ERASE = "SELECT 1 FROM backscroll_slots_to_erase LIMIT 1"
ERASE_SLOTS = """
    DELETE FROM backscroll_slots_to_erase
    WHERE slot IN (SELECT slot FROM backscroll_slots_to_erase ORDER BY slot LIMIT :limit)"""

# A part takes the smallest free slot that holds it. Failing that, it fills the largest, and the rest is
# placed in turn. So the file grows only when no slot is free, whatever the sizes of the records.
_BEST_FREE_SLOT = """coalesce(
    (SELECT slot FROM backscroll_free_slots WHERE size >= length(new.body) ORDER BY size, slot LIMIT 1),
    (SELECT slot FROM backscroll_free_slots ORDER BY size DESC, slot DESC LIMIT 1))"""
_PADDED_BODY = f"""iif(length(new.body) >= {_LEAST_SLOT_SIZE}, new.body,
    CAST(new.body || zeroblob({_LEAST_SLOT_SIZE} - length(new.body)) AS BLOB))"""
_SLOT_SIZE = "(SELECT length(bytes) FROM backscroll_slots WHERE slot = new.slot)"

# Inserting into the view `new_parts` stores a part. `placed_parts` has it with a free slot, or with NULL.
PLACING = f"""
    CREATE TEMP VIEW new_parts (log, seq, part, body) AS VALUES (0, 0, 0, 0);
    CREATE TEMP VIEW placed_parts (log, seq, part, body, slot) AS VALUES (0, 0, 0, 0, 0);

    CREATE TEMP TRIGGER placing INSTEAD OF INSERT ON new_parts BEGIN
        INSERT INTO placed_parts VALUES (new.log, new.seq, new.part, new.body, {_BEST_FREE_SLOT});
    END;

    CREATE TEMP TRIGGER adding INSTEAD OF INSERT ON placed_parts WHEN new.slot IS NULL BEGIN
        INSERT INTO backscroll_slots (bytes) VALUES ({_PADDED_BODY});
        INSERT INTO backscroll_parts
            VALUES (new.log, new.seq, new.part, last_insert_rowid(), length(new.body));
    END;

    CREATE TEMP TRIGGER reusing INSTEAD OF INSERT ON placed_parts WHEN new.slot IS NOT NULL BEGIN
        DELETE FROM backscroll_free_slots WHERE size = {_SLOT_SIZE} AND slot = new.slot;
        UPDATE backscroll_slots SET bytes = substr(CAST(new.body || bytes AS BLOB), 1, length(bytes))
            WHERE slot = new.slot;
        INSERT INTO backscroll_parts
            VALUES (new.log, new.seq, new.part, new.slot, min(length(new.body), {_SLOT_SIZE}));
        INSERT INTO new_parts
            SELECT new.log, new.seq, new.part + length(bytes), substr(new.body, length(bytes) + 1)
            FROM backscroll_slots WHERE slot = new.slot AND length(bytes) < length(new.body);
    END;"""
