"""Exporting spans: the settings, the collector's failures, and the end of a run."""

import json
import logging
import re
import signal
import socket
import threading

import pytest

from rig.agent import dump_config, logged, patch, problems, scripted, use
from rig.box import eventually
from rig.tracing import TURN, run_traced
from rig.web import WebServer, echo_model
from seamline.scripted import calls
from seamline.testing import Response
from seamline_plugins.agent.otel import export


@pytest.fixture
def closed_address():
    """An address that refuses connections."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{taken.getsockname()[1]}"


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    "broken",
    [
        *(f"opentelemetry.sdk.trace.{each}" for each in ("Tracer.start_span", "Span.set_attributes", "Span.end")),
        "seamline_plugins.agent.otel.attributes.of_call",
    ],
)
async def test_a_fault_in_tracing_costs_only_spans(collector, box, monkeypatch, caplog, broken):
    monkeypatch.setattr(broken, lambda *_: 1 / 0)
    box.write("notes.txt", "hello")

    result = await use(calls("read", path="notes.txt"), patch="otel", set={"otel.content": True})

    assert "hello" in result.text and not result.is_error
    [warning] = warnings(caplog)
    assert "Spans may be incomplete. ZeroDivisionError" in warning


@pytest.mark.parametrize("status", [None, 401])
async def test_a_failing_collector_is_reported_once_and_not_waited_for(
    collector, closed_address, monkeypatch, caplog, status
):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "2")
    collector.script(Response(status=401))
    endpoint = collector.endpoint if status else closed_address

    result = await run_traced("ok", set={"otel.endpoint": endpoint.replace("//", "//me:a-password@")})

    [warning] = warnings(caplog)
    assert result.text == "ok" and f"Spans are not reaching {endpoint}/v1/traces" in warning
    assert ("401" if status else "Connection refused") in warning


async def test_a_stalled_collector_holds_up_neither_turns_nor_the_end(collector, monkeypatch, caplog):
    monkeypatch.setattr(export, "SHUTDOWN_SECONDS", 0.01)
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "2")
    released = threading.Event()
    collector.script(lambda request: released.wait() and Response())

    harness, _ = scripted("ok", patch="otel")
    async with harness:
        await harness.run("go")
        assert eventually(lambda: collector.received)
        for _ in range(5):
            await harness.run("go")

    assert len(collector.received) == 1
    released.set()
    told = [record.getMessage() for record in caplog.records if record.name == "seamline"]
    assert len(told) == 2 and "Queue full" in told[0] and "no answer" in told[1]
    assert eventually(lambda: len(collector.received) == 3)


async def test_settings_win_over_variables_and_headers_stay_secret(collector, closed_address, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", closed_address)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=SECRET-1,x-both=SECRET-2,SECRET-3")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "theirs")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=blue")
    monkeypatch.setenv("COLLECTOR", "SECRET-4")
    headers = {"authorization": "Bearer ${COLLECTOR}", "x-both": "SECRET-5"}
    config = {"endpoint": f"{collector.endpoint}/otlp/", "headers": headers, "service_name": "mine"}
    layer = patch(json.dumps({"extends": "otel", "plugins": [{"id": "otel", "config": config}]}))

    variables = await use(calls("bash", command="env"), patch=layer, approve="all")

    [request] = collector.received
    assert request.path == "/otlp/v1/traces"
    assert [request.headers[name] for name in ("x-team", *headers)] == ["SECRET-1", "Bearer SECRET-4", "SECRET-5"]
    assert collector.spans[0].resource.items() >= {("service.name", "mine"), ("team", "blue")}
    assert "OTEL_SERVICE_NAME" in variables.text
    [told] = [record.getMessage() for record in caplog.records if record.name == "seamline"]
    assert "SECRET" not in variables.text + dump_config(patch=[layer]) + told


async def test_a_header_that_cannot_be_sent_is_not_quoted(collector, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "key=SECRET%0Avalue")
    await run_traced("ok")
    [warning] = warnings(caplog)
    assert "InvalidHeader" in warning and "SECRET" not in warning


@pytest.mark.parametrize(
    "variable", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none", "OTEL_TRACES_SAMPLER=always_off"]
)
async def test_the_standard_variables_switch_it_off(collector, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    assert (await run_traced("ok")).text == "ok"
    assert not collector.received


def test_mistakes_in_settings_are_explained(monkeypatch):
    found = problems('plugins: [{name: otel, config: {endpoint: "localhost:4318", headers: {key: sécret}}}]')
    assert "otel.endpoint: this must be a URL" in found and "ASCII" in found and "sécret" not in found
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    assert "not gRPC" in dump_config(patch=["otel"])


@pytest.mark.long
def test_a_dump_imports_nothing_of_opentelemetry(box):
    box.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = box.run("--patch", "otel", "--dump-config").stderr
    assert "seamline_plugins.agent.otel.config" in imported
    assert not re.search(r"opentelemetry\.(trace|context|sdk\.)|protobuf", imported)


@pytest.mark.long
def test_a_short_run_exports_its_spans_and_its_session_lists_and_replays(collector, box):
    tracing = "--patch", "otel", "--set", f"otel.endpoint={collector.endpoint}"
    box.run("--patch", "mock", *tracing, "Say hello")
    assert collector.tree() == [TURN, ["chat scripted"]]

    assert "Say hello" in box.run("sessions", "list").stdout
    box.run("sessions", "replay", box.logs()[0].stem)
    box.run("sessions", "replay", box.logs()[0].stem, *tracing)


@pytest.mark.long
def test_a_server_that_is_stopped_exports_the_turns_that_it_cancels(collector, box):
    with WebServer(box, *echo_model(box), "--patch", "otel", "--set", f"otel.endpoint={collector.endpoint}") as served:
        session = served.client.post("/api/sessions").json()["id"]
        served.client.post(f"/api/sessions/{session}/messages", json={"text": "wait:ever"})
        assert eventually(lambda: logged(session, "request/sent"))
        served.process.send_signal(signal.SIGTERM)
        assert served.process.wait(20) == 143
    assert collector.tree() == [f"{TURN}: INTERRUPTED", ["chat m: INTERRUPTED"]]


@pytest.mark.long
def test_the_doctor_tries_the_collector(collector, box):
    doctor = "doctor", "--patch", "mock", "--patch", "otel", "--set", f"otel.endpoint={collector.endpoint}"
    assert "takes spans, without content" in box.run(*doctor).stdout
    assert collector.tree() == ["doctor"]
    collector.script(Response(status=401))
    assert "401" in box.run(*doctor, status=1).stdout
