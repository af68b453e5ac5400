"""The settings, and those of the standard variables that the SDK leaves to its user."""

import os
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from seamline import PluginConfig

HEADER_VARIABLES = [f"OTEL_EXPORTER_OTLP_{signal}HEADERS" for signal in ("", "TRACES_", "METRICS_", "LOGS_")]
TRACES_PATH = "/v1/traces"


def _endpoint(text: str) -> str:
    url = urlsplit(text)
    if text and (url.scheme not in ("http", "https") or not url.hostname or url.port == 0):
        raise ValueError("this must be a URL such as http://localhost:4318")
    return text


def _header(secret: SecretStr) -> SecretStr:
    """Checked here, since the HTTP client's complaint would quote it."""
    text = secret.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("a header holds only printable ASCII characters")
    return SecretStr(text)


class Config(PluginConfig):
    endpoint: Annotated[str, AfterValidator(_endpoint)] | None = Field(
        None, description="The collector's OTLP/HTTP address, in place of OTEL_EXPORTER_OTLP_ENDPOINT."
    )
    headers: dict[str, Annotated[SecretStr, AfterValidator(_header)]] = Field(
        {}, description="Sent to the collector, over those of OTEL_EXPORTER_OTLP_HEADERS."
    )
    service_name: str | None = Field(None, description='In place of OTEL_SERVICE_NAME, or else "seamline".')
    content: bool | None = Field(
        None, description="Whether spans hold prompts, answers, tool arguments and results, and error messages."
    )

    @property
    def url(self) -> str:
        """Where spans are sent."""
        if not self.endpoint and (whole := os.getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
            return whole
        base = urlsplit(self.endpoint or os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT") or "http://localhost:4318")
        return base._replace(path=base.path.rstrip("/").removesuffix(TRACES_PATH) + TRACES_PATH).geturl()

    @property
    def sends_content(self) -> bool:
        if self.content is None:
            return _choice("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT") in ("span_only", "span_and_event")
        return self.content


def is_switched_off() -> bool:
    return _choice("OTEL_SDK_DISABLED") == "true" or _choice("OTEL_TRACES_EXPORTER") == "none"


def _choice(variable: str) -> str:
    return os.getenv(variable, "").strip().lower()
