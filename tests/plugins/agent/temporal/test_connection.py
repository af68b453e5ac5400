"""Reaching Temporal, and `make fleet`."""

import asyncio
import shutil
import signal
import ssl
from contextlib import closing, suppress

import pytest

from rig.box import CHECKOUT, PYTHON, SEAMLINE, is_alive
from rig.fleet import NEEDS_FLEET
from rig.fleet_servers import free_port

MAKE_FLEET = "-m", "rig.local_fleet"

pytestmark = NEEDS_FLEET


def test_a_server_or_a_namespace_that_is_not_there_is_explained(fleet, box):
    for setting, said in (f"address=127.0.0.1:{free_port()}", "refused"), ("namespace=nowhere", "nowhere is not found"):
        errors = box.run(*fleet.flags, "--set", f"temporal.{setting}", "go", status=1).stderr
        assert "cannot use Temporal at" in errors and said in errors
    assert "no worker has recently polled" in box.run("doctor", *fleet.flags).stdout and not fleet.ids()


@pytest.mark.needs("openssl")
async def test_both_ends_can_show_certificates(fleet, box):
    """The development server has no TLS, so a proxy stands before it."""

    def openssl(*args):
        new = "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", f"{args[0]}.key", "-out", f"{args[0]}.pem"
        box.run(*new, "-subj", f"/CN={args[0]}", *args[1:], program="openssl")

    async def pass_on(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", fleet.temporal.port)
        await asyncio.gather(pass_on(reader, far_writer), pass_on(far_reader, writer))

    openssl("ca", "-addext", "keyUsage=keyCertSign")
    leaf = "-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"
    openssl("own", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    box.write("both.pem", (box.work / "own.pem").read_bytes() + (box.work / "own.key").read_bytes())
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="ca.pem")
    context.load_cert_chain("both.pem")
    context.set_alpn_protocols(["h2"])
    context.verify_mode = ssl.CERT_REQUIRED
    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context) as proxy:
        where = f"temporal.address=127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        doctor = "doctor", *fleet.flags, "--set", where, "--set", "temporal.ca=ca.pem"
        await asyncio.to_thread(box.run, *doctor, "--set", "temporal.certificate=both.pem")
        assert "cannot use Temporal" in (await asyncio.to_thread(box.run, *doctor, status=1)).stdout


def test_make_fleet_serves_a_caller_and_leaves_nothing_running(box):
    box.env["PYTHONPATH"] = str(shutil.copytree(CHECKOUT / "tests/rig", box.root / "tests/rig").parent)
    fleet = box.start(*MAKE_FLEET, "--patch", "mock", "--set", "mock.replies=[From a worker.]", program=PYTHON)
    try:
        assert any("The fleet is up" in line for line in fleet.stdout), fleet.stderr.read()
        children = list(map(int, box.run("-P", str(fleet.pid), program="pgrep").stdout.split()))
        call = '. "$0" && "$1" --patch fleet --model mock/m go', box.root / "build/fleet/env", SEAMLINE
        assert box.run("-c", *call, program="bash").stdout == "From a worker.\n"
        assert "is running already" in box.run(*MAKE_FLEET, program=PYTHON, status=1).stderr
    finally:
        fleet.send_signal(signal.SIGINT)
        status = fleet.wait(60)
    assert status == 0 and len(children) == 4 and not any(map(is_alive, children))


def test_make_fleet_says_what_to_install(box):
    box.env |= {"PATH": str(box.work), "PYTHONPATH": str(CHECKOUT / "tests")}
    assert "brew install temporal" in box.run(*MAKE_FLEET, program=PYTHON, status=1).stderr
