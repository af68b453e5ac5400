"""The tables, and the migrations that create them."""

from typing import LiteralString

import psycopg

from seamline import SeamlineError
from seamline_plugins.sessions.postgres.database import Connection, describe_error

# A database's version is the number of migrations that it has had. Append to the list, and never change an entry.
MIGRATIONS: list[LiteralString] = [
    """
    CREATE TABLE seamline.sessions (
        id text PRIMARY KEY,
        head bigint NOT NULL DEFAULT 0,      -- The seq of the session's last event.
        epoch bigint NOT NULL DEFAULT 1,     -- Only the writer with this epoch and this attempt can append.
        attempt integer NOT NULL DEFAULT 0,  -- 0 while the holder writes.
        holder bigint,                       -- The advisory lock of the process that has the session open.
        borrower bigint,                     -- The advisory lock of the process that has borrowed the session.
        notes text[] NOT NULL DEFAULT '{}',  -- From the holder to the borrowers of this epoch.
        updated bigint NOT NULL,             -- Chunks do not change this, so they update no index of this table.
        cwd text NOT NULL DEFAULT '',
        parent text,
        first_message text
    ) WITH (fillfactor = 70);
    CREATE INDEX ON seamline.sessions (updated, id);
    CREATE TABLE seamline.batches (
        session text NOT NULL REFERENCES seamline.sessions ON DELETE CASCADE,
        last bigint NOT NULL,                -- The seq of the batch's last event.
        lines text NOT NULL,                 -- As in a file of JSON lines.
        PRIMARY KEY (session, last)
    );
    """
]

_MIGRATION_LOCK = int.from_bytes(b"seamline")


async def migrate(connection: Connection, name: str) -> None:
    """Create or upgrade the tables. An up-to-date database is only read, which needs no CREATE privilege."""
    if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        advice = "Create a UTF-8 database: createdb -E UTF8 -T template0"
        raise SeamlineError("STORAGE", f"{name} holds only {encoding} text. {advice}")
    try:
        if await _version(connection, name) < len(MIGRATIONS):
            await connection.execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])  # Workers may start together.
            async with connection.transaction():
                await _run_migrations(connection, await _version(connection, name))
            await connection.execute("SELECT pg_advisory_unlock(%s)", [_MIGRATION_LOCK])
    except psycopg.Error as error:
        advice = "Run this once as a role that may create a schema there."
        problem = f"the tables in {name} cannot be set up: {describe_error(error)}"
        raise SeamlineError("STORAGE", f"{problem}. {advice}") from None


async def _version(connection: Connection, name: str) -> int:
    if await (await connection.execute("SELECT to_regclass('seamline.versions')")).fetchone() == (None,):
        return 0
    [(version,)] = await (await connection.execute("SELECT count(*) FROM seamline.versions")).fetchall()
    if version > len(MIGRATIONS):
        versions = f"version {version}, and this Seamline knows up to {len(MIGRATIONS)}"
        raise SeamlineError("SESSION_FORMAT", f"the tables in {name} have {versions}. Upgrade Seamline.")
    return int(version)


async def _run_migrations(connection: Connection, version: int) -> None:
    if not version:
        await connection.execute("CREATE SCHEMA IF NOT EXISTS seamline")
        await connection.execute("CREATE TABLE seamline.versions (version integer PRIMARY KEY, made timestamptz)")
    for number, migration in enumerate(MIGRATIONS[version:], version + 1):
        await connection.execute(migration)
        await connection.execute("INSERT INTO seamline.versions VALUES (%s, now())", [number])
