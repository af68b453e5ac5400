"""The connection that every world depends on, tested through a plain pipe."""

import asyncio
import os
import sys
import tracemalloc
from contextlib import asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import scripted
from seamline.machine import protocol
from seamline.machine.reading import read_source
from seamline.subprocess import Launch
from seamline.world import Unreachable, World, piped

VALUES = st.recursive(
    st.none() | st.integers() | st.binary() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab="), inner, max_size=3),
    max_leaves=6,
)


class LocalWorld(World):
    python = sys.executable

    def connect(self, argv):
        return piped(argv, os.environ)


@asynccontextmanager
async def open_session(world):
    harness, _ = scripted()
    async with world.connected(), harness._tree.service("sessions").open(stored=False) as session:
        yield session


@given(st.lists(st.lists(VALUES, max_size=3), max_size=3), st.integers(1, 50))
def test_messages_survive_being_cut_anywhere(sent, size):
    data, lines = b"".join(protocol.encode(*message) for message in sent), protocol.LineSplitter()
    received = [line for start in range(0, len(data), size) for line in lines.feed(data[start : start + size])]
    assert data.isascii() and list(map(protocol.decode, received)) == sent


def test_the_supervisor_fits_in_a_small_socket_buffer():
    assert len(read_source("seamline.machine.supervisor").encode()) < 7000


@pytest.mark.long
async def test_output_that_nobody_reads_holds_its_program_back_and_nothing_else():
    async with open_session(world := LocalWorld()) as session:
        tracemalloc.start()
        flood = await world.programs.spawn(session, ["head", "-c", "20000000", "/dev/zero"], Launch())
        assert await (await world.programs.spawn(session, ["sleep", "0.5"], Launch())).wait() == 0
        size = 0
        while data := await flood.stdout.read(1 << 16):
            size += len(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert size == 20_000_000 and peak < 10_000_000


@pytest.mark.parametrize("line", ["junk", "7", '["done", 3]', '["failed", 3, [], 1, 2]'])
async def test_a_server_that_sends_a_malformed_message_is_dropped(line):
    class BrokenWorld(World):
        def connect(self, argv):
            script = 'read -r _; echo \'["ready"]\'; read -r _; echo "$0"; cat > /dev/null'
            return piped(["sh", "-c", script, line], os.environ)

    async with open_session(world := BrokenWorld()) as session:
        with pytest.raises(Unreachable, match="was lost"):
            await asyncio.wait_for(world.files.stat(session, "/"), 5)
