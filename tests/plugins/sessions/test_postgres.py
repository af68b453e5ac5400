"""The store in a real PostgreSQL."""

import asyncio
import json
import signal
from contextlib import aclosing, asynccontextmanager

import pytest

from rig.agent import run
from rig.box import eventually, parse_lines
from rig.fleet import NEEDS_POSTGRES, Command, Database, wait_until
from rig.fleet_servers import free_port
from seamline import SeamlineError, testing
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline_plugins.sessions.postgres import schema

pytestmark = NEEDS_POSTGRES

STORE = "--patch", "postgres"
MOCK = "--patch", "mock", "--set", "mock.replies=[{tool: glob, input: {pattern: '*'}}, Grüße 🦩.]"


@asynccontextmanager
async def process(*settings):
    """The seam, as another process would have it."""
    async with (tree := compose(Flags("base", "postgres", settings))).started():
        yield tree.service("sessions")


async def code_of(work):
    with pytest.raises(SeamlineError) as failed:
        await work
    return failed.value.code


def types(database):
    return [event["type"] for event in database.events()]


class TestSuite(testing.SessionsSuite):
    plugin = "sessions-postgres"
    patch = "postgres"

    @pytest.fixture(autouse=True)
    def _database(self, postgres):
        self.config = {"url": postgres.url()}


async def test_chunks_of_all_sessions_go_in_few_statements_without_a_flush(database):
    async with process() as sessions, sessions.open() as one, sessions.open() as other:
        for number in range(1000):
            for session in one, other:
                session.append("assistant/chunk", {"n": number})
        await wait_until(lambda: len(database.events()) == 2002)
    [(rows, commits)] = database.sql("SELECT count(*), count(DISTINCT xmin::text) FROM seamline.batches")
    assert commits <= 2 and commits < rows <= 4


async def test_a_reader_is_woken_by_a_notification(database, monkeypatch):
    monkeypatch.setattr("seamline_plugins.sessions.postgres.store.POLL_SECONDS", 3600)
    async with process() as writing, process() as reading, writing.open() as session, asyncio.timeout(20):
        await session.flush()
        async with aclosing(reading.follow(session.id)) as events:
            assert (await anext(events)).type == "session/start"
            for number in range(5):
                coming = asyncio.ensure_future(anext(events))
                await asyncio.sleep(0.05)
                session.append("note", {"n": number})
                assert (await coming).data == {"n": number}


async def test_each_new_writer_fences_out_the_one_before(database):
    async with process() as caller, process() as first, process() as second, caller.open() as session:
        loan = await caller.lend(session)
        async with first.visit(session.id) as one, second.visit(session.id) as other:
            assert await one.borrow(loan.epoch, 1)
            one.session.append("first/kept", {})
            await one.session.flush()
            assert await other.borrow(loan.epoch, 2)
            one.session.append("first/late", {})
            assert await code_of(one.session.flush()) == "SESSION_LOST"
            assert not await one.borrow(loan.epoch, 1)

            other.session.append("second/kept", {})
            await other.session.flush()
            await loan.end()
            other.session.append("second/late", {})
            assert await code_of(other.session.flush()) == "SESSION_LOST"
            assert not await other.borrow(loan.epoch, 3)
        session.append("caller/kept", {})
    assert types(database) == ["session/start", "first/kept", "second/kept", "caller/kept"]


async def test_a_session_that_is_lent_cannot_be_appended_to(database):
    async with process() as caller, caller.open() as session:
        loan = await caller.lend(session)
        with pytest.raises(SeamlineError, match="SESSION_BUSY"):
            session.append("user/message", {"content": []})
        await loan.end()
        assert (session.history.seq, session.history.messages) == (1, [])


async def test_a_batch_whose_answer_was_lost_is_stored_once(database):
    async with process() as sessions, sessions.open() as session:
        store = sessions.adapter()._database
        rows = store.rows

        async def twice(statement, **parameters):
            await rows(statement, **parameters)
            return await rows(statement, **parameters)

        store.rows = twice
        session.append("note", {})
        await session.flush()
        await (await sessions.lend(session)).end()
        session.append("note", {})
    assert types(database) == ["session/start", "note", "note"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT])
async def test_a_restart_of_the_server_is_only_a_delay(database, postgres, how):
    async with process() as sessions, process() as other, sessions.open() as session:
        await session.flush()
        async with aclosing(other.follow(session.id)) as events:
            await anext(events)
            await asyncio.to_thread(postgres.stop, how)
            try:
                session.append("note", {})
                waiting = asyncio.gather(session.sync(), anext(events))
                await asyncio.sleep(0.5)
            finally:
                await asyncio.to_thread(postgres.start)
            assert (await waiting)[1].type == "note"
        await wait_until(lambda: database.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == [(2,)])
        assert await code_of(other.adapter().open(session.id)) == "SESSION_BUSY"


async def test_after_a_long_outage_the_error_is_clear_and_nothing_is_lost(database, postgres):
    async with process("postgres.patience=0.5") as sessions, sessions.open() as session:
        await asyncio.to_thread(postgres.stop)
        try:
            session.append("note", {})
            with pytest.raises(SeamlineError, match=f'STORAGE: the database "{database.name}" at .* cannot be used'):
                await session.sync()
        finally:
            await asyncio.to_thread(postgres.start)
        sessions.adapter()._database._patience = 30
        session.append("later", {})
    assert types(database) == ["session/start", "note", "later"]


async def test_processes_that_start_together_set_up_the_tables_once(database):
    async def start():
        async with process() as sessions, sessions.open():
            pass

    await asyncio.gather(*(start() for _ in range(6)))
    assert database.sql("SELECT version FROM seamline.versions") == [(1,)] and len(database.ids()) == 6


async def test_a_new_step_is_taken_at_start_and_an_older_seamline_then_refuses(database, box, monkeypatch):
    async with process() as sessions, sessions.open() as session:
        pass
    monkeypatch.setattr(
        schema, "MIGRATIONS", [*schema.MIGRATIONS, "ALTER TABLE seamline.sessions ADD extra int DEFAULT 7"]
    )
    async with process() as sessions, sessions.open(resume=session.id):
        assert database.sql("SELECT extra FROM seamline.sessions") == [(7,)]
    assert "version 2, and this Seamline knows up to 1. Upgrade" in box.run("sessions", "list", *STORE, status=1).stderr


def test_a_role_that_cannot_make_tables_is_told_and_then_can_use_them(database, box):
    role = f"plain_{database.name}"
    database.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'plain'")
    as_role = *STORE, "--set", f"postgres.url=postgresql://{role}:plain@{database.url.partition('@')[2]}"
    assert "as a role that may create a schema" in box.run(*as_role, *MOCK, "go", status=1).stderr
    box.run("sessions", "list", *STORE)
    database.sql(f"GRANT USAGE ON SCHEMA seamline TO {role}")
    database.sql(f"GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA seamline TO {role}")
    assert box.run(*as_role, *MOCK, "go").stdout == "Grüße 🦩.\n"


def test_a_database_that_cannot_hold_all_text_is_refused(postgres, box):
    Database(postgres, box, "LATIN1")
    assert "holds only LATIN1 text" in box.run("sessions", "list", *STORE, status=1).stderr


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("", "no database is named. Set SEAMLINE_POSTGRES_URL"),
        ("postgresql://seamline:hunter22@127.0.0.1:PORT/postgres", "password authentication failed"),
        ("postgresql://seamline:hunter22@127.0.0.1:CLOSED/postgres", "Check that it is running"),
        ("postgresql://seamline:my@hunter22@127.0.0.1:PORT/postgres", "percent-encoded"),
        ("postgresql://seamline:hunter22/x@127.0.0.1:PORT/postgres", "percent-encoded"),
        ("postgresql://seamline:hunter22%@127.0.0.1:PORT/postgres", "percent-encoded"),
        ("mysql://seamline:hunter22@127.0.0.1/x", "is not the URL of a database"),
    ],
)
async def test_a_wrong_url_is_explained_without_its_password(postgres, monkeypatch, caplog, url, said):
    url = url.replace("PORT", str(postgres.port)).replace("CLOSED", str(free_port()))
    monkeypatch.setenv("SEAMLINE_POSTGRES_URL", url)
    with pytest.raises(SeamlineError, match=said) as failed:
        await run(patch=["postgres", "mock"])
    assert "hunter22" not in f"{failed.value} {caplog.text}"


def test_commands_never_see_the_url(database, box):
    replies = "--set", "mock.replies=[{tool: bash, input: {command: env}}, Done.]"
    box.run(*STORE, "--patch", "mock", *replies, "--approve", "all", "go")
    logged = json.dumps(database.events())
    assert "LANG=" in logged and database.name not in logged


def test_sessions_go_there_and_back_to_the_byte(database, box):
    box.run(*MOCK, "first \u2028 \x01")
    box.run(*MOCK, "second")
    odd = {"seq": 1, "time": "then", "type": "gone/plugin", "data": {"z": "\0", "a": [2**70, 1.5]}}
    box.logs()[0].with_name("odd one.jsonl").write_text(json.dumps(odd, separators=(",", ":")) + "\n")
    before, listing = {log.name: log.read_bytes() for log in box.logs()}, box.run("sessions", "list", "--json").stdout

    assert box.run("sessions", "copy", "--all", "--to", "postgres").stdout.startswith("Copied 3 sessions")
    for log in box.logs():
        log.unlink()
    box.run("sessions", "copy", "--all", "--from", "postgres")

    assert {log.name: log.read_bytes() for log in box.logs()} == before
    there = parse_lines(box.run("sessions", "list", "--json", *STORE).stdout)
    assert [each | {"updated": 0} for each in there] == [each | {"updated": 0} for each in parse_lines(listing)]


def test_copying_again_adds_what_is_new_and_never_mixes_two_histories(database, box):
    box.run(*MOCK, "one")
    copy = "sessions", "copy", (id := box.logs()[0].stem), "--to", "postgres"
    box.run(*copy)
    assert "1 had been copied already" in box.run(*copy).stdout
    box.run(*MOCK, "--continue", "two")
    box.run(*copy)
    assert database.events() == parse_lines(box.logs()[0].read_text())

    box.run(*MOCK, "--continue", "here")
    box.run(*MOCK, *STORE, "--continue", "there")
    stored = database.events()
    assert f"the two copies of {id} differ" in box.run(*copy, status=2).stderr
    assert database.events() == stored


def test_an_id_from_the_database_cannot_lead_out_of_the_folder(database, box):
    box.run(*MOCK, *STORE, "go")
    database.sql("INSERT INTO seamline.sessions (id, updated) VALUES ('../outside', 1)")
    assert "cannot name a file" in box.run("sessions", "copy", "--all", "--from", "postgres", status=1).stderr
    assert [log.stem for log in box.home.rglob("*.jsonl")] == database.ids()[1:]


@pytest.mark.parametrize("which", ["min", "max"])
def test_a_lost_batch_is_damage_and_the_rest_can_be_repaired(database, box, which):
    box.run(*MOCK, *STORE, "go")
    [id] = database.ids()
    database.sql(f"DELETE FROM seamline.batches WHERE last = (SELECT {which}(last) FROM seamline.batches)")
    assert "SESSION_DAMAGED" in box.run(*MOCK, *STORE, "--resume", id, "more", status=1).stderr
    assert "The rest is in a new session" in box.run("sessions", "repair", id, *STORE).stdout


async def test_listing_and_reading_continue_past_a_page(database, monkeypatch):
    monkeypatch.setattr("seamline_plugins.sessions.postgres.store.PAGE_SIZE", 5)
    async with process() as sessions:
        for _ in range(12):
            async with sessions.open() as session:
                pass
        async with sessions.open(resume=session.id) as session:
            for _ in range(25):
                session.append("note", {})
                await session.flush()
        assert len({summary.id async for summary in sessions.summaries()}) == 12
        assert [event.seq async for event in sessions.read(session.id)] == list(range(1, 27))


def test_a_stored_session_can_be_followed_as_another_process_writes_it_and_then_replayed(database, box):
    box.run(*MOCK, *STORE, "first")
    following = Command(box, ["sessions", "show", database.ids()[0], "--follow", *STORE], box.work, box.env)
    assert eventually(lambda: "> first\n" in following.stdout())
    box.run(*MOCK, *STORE, "--continue", "second")
    assert eventually(lambda: "> second\n" in following.stdout())
    assert "Nothing differs" in box.run("sessions", "replay", database.ids()[0], *STORE).stdout


async def test_a_session_that_was_closed_in_an_outage_is_free_after_it(database, postgres, monkeypatch):
    monkeypatch.setattr("seamline_plugins.sessions.postgres.logs.CLOSE_TIMEOUT_SECONDS", 0.1)
    async with process("postgres.patience=0.1") as sessions:
        try:
            async with sessions.open() as session:
                await session.flush()
                await asyncio.to_thread(postgres.stop)
            await asyncio.sleep(1.5)
        finally:
            await asyncio.to_thread(postgres.start)
        await wait_until(lambda: database.sql("SELECT holder FROM seamline.sessions") == [(None,)])


async def test_a_subagent_cannot_get_ready_for_a_tool_once_its_parents_turn_is_taken_over(database):
    async with process() as caller, process() as worker, caller.open() as session:
        loan = await caller.lend(session)
        async with worker.visit(session.id) as visit:
            await visit.borrow(loan.epoch, 1)
            async with worker.open(parent=visit.session) as child:
                await loan.end()
                visit.session.append("subagent/event", {})  # As each call of a child does.
                assert await code_of(child.sync()) == "SESSION_LOST"
