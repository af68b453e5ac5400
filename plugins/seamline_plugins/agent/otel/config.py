"""The plugin's settings, and the standard variables that the SDK does not read itself."""

import os
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from seamline import PluginConfig

HEADER_VARIABLES = [f"OTEL_EXPORTER_OTLP_{signal}HEADERS" for signal in ("", "TRACES_", "METRICS_", "LOGS_")]
TRACES_PATH = "/v1/traces"


def _validate_endpoint(text: str) -> str:
    url = urlsplit(text)
    if text and (url.scheme not in ("http", "https") or not url.hostname or url.port == 0):
        raise ValueError("this must be a URL such as http://localhost:4318")
    return text


def _validate_header(secret: SecretStr) -> SecretStr:
    """Check a header here, because the HTTP client's error message would quote the secret."""
    text = secret.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("a header may contain only printable ASCII characters")
    return SecretStr(text)


class Config(PluginConfig):
    endpoint: Annotated[str, AfterValidator(_validate_endpoint)] | None = Field(
        None, description="The collector's OTLP/HTTP address. It overrides OTEL_EXPORTER_OTLP_ENDPOINT."
    )
    headers: dict[str, Annotated[SecretStr, AfterValidator(_validate_header)]] = Field(
        {}, description="Headers for the collector. They override those in OTEL_EXPORTER_OTLP_HEADERS."
    )
    service_name: str | None = Field(None, description='By default, OTEL_SERVICE_NAME, or else "seamline".')
    content: bool | None = Field(
        None, description="Whether spans include prompts, answers, tool arguments and results, and error messages."
    )

    @property
    def url(self) -> str:
        """Where spans are sent."""
        if not self.endpoint and (full_url := os.getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
            return full_url
        base = urlsplit(self.endpoint or os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT") or "http://localhost:4318")
        return base._replace(path=base.path.rstrip("/").removesuffix(TRACES_PATH) + TRACES_PATH).geturl()

    @property
    def sends_content(self) -> bool:
        if self.content is None:
            return _read_variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT") in ("span_only", "span_and_event")
        return self.content


def is_disabled() -> bool:
    return _read_variable("OTEL_SDK_DISABLED") == "true" or _read_variable("OTEL_TRACES_EXPORTER") == "none"


def _read_variable(variable: str) -> str:
    return os.getenv(variable, "").strip().lower()
