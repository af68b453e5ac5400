"""The tables, and the steps by which a database gets them."""

from typing import LiteralString

import psycopg

from seamline import SeamlineError
from seamline_plugins.sessions.postgres.database import Connection, cause_of

# The version of a database is the number of these that it has had. Add to the list, and never change a step.
STEPS: list[LiteralString] = [
    """
    CREATE TABLE seamline.sessions (
        id text PRIMARY KEY,
        head bigint NOT NULL DEFAULT 0,      -- The seq of its last event.
        epoch bigint NOT NULL DEFAULT 1,     -- Only the writer with this epoch and this attempt can append.
        attempt integer NOT NULL DEFAULT 0,  -- 0 is the holder's own.
        holder bigint,                       -- The process that has it open. It is alive if it holds this lock.
        borrower bigint,                     -- Likewise, the process that writes it for the holder.
        notes text[] NOT NULL DEFAULT '{}',  -- From the holder to the borrowers of this epoch.
        updated bigint NOT NULL,             -- Not for chunks, which thus change no index of this table.
        cwd text NOT NULL DEFAULT '',
        parent text,
        first_message text
    ) WITH (fillfactor = 70);
    CREATE INDEX ON seamline.sessions (updated, id);
    CREATE TABLE seamline.batches (
        session text NOT NULL REFERENCES seamline.sessions ON DELETE CASCADE,
        last bigint NOT NULL,                -- The seq of its last event.
        lines text NOT NULL,                 -- As in a file of JSON lines.
        PRIMARY KEY (session, last)
    );
    """
]

_MIGRATING = int.from_bytes(b"seamline")


async def migrate(connection: Connection, name: str) -> None:
    """A database that is up to date is only read, so its users need no right to make tables."""
    if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        advice = "Make another: createdb -E UTF8 -T template0"
        raise SeamlineError("STORAGE", f"{name} holds only {encoding} text. {advice}")
    try:
        if await _version(connection, name) < len(STEPS):
            await connection.execute("SELECT pg_advisory_lock(%s)", [_MIGRATING])  # Workers start side by side.
            async with connection.transaction():
                await _take_steps(connection, await _version(connection, name))
            await connection.execute("SELECT pg_advisory_unlock(%s)", [_MIGRATING])
    except psycopg.Error as error:
        advice = "Run this once as a role that may create a schema there."
        raise SeamlineError("STORAGE", f"the tables in {name} cannot be set up: {cause_of(error)}. {advice}") from None


async def _version(connection: Connection, name: str) -> int:
    if await (await connection.execute("SELECT to_regclass('seamline.versions')")).fetchone() == (None,):
        return 0
    [(version,)] = await (await connection.execute("SELECT count(*) FROM seamline.versions")).fetchall()
    if version > len(STEPS):
        versions = f"version {version}, and this Seamline knows up to {len(STEPS)}"
        raise SeamlineError("SESSION_FORMAT", f"the tables in {name} have {versions}. Upgrade Seamline.")
    return int(version)


async def _take_steps(connection: Connection, version: int) -> None:
    if not version:
        await connection.execute("CREATE SCHEMA IF NOT EXISTS seamline")
        await connection.execute("CREATE TABLE seamline.versions (version integer PRIMARY KEY, made timestamptz)")
    for number, step in enumerate(STEPS[version:], version + 1):
        await connection.execute(step)
        await connection.execute("INSERT INTO seamline.versions VALUES (%s, now())", [number])
