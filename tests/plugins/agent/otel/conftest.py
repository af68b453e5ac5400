import pytest

from rig.collector import Collector
from seamline_plugins.agent.otel import export


@pytest.fixture
def collector(box, monkeypatch):
    monkeypatch.setattr(export, "SHUTDOWN_SECONDS", 30)  # A busy machine must not lose spans.
    with Collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.endpoint)
        yield collector
