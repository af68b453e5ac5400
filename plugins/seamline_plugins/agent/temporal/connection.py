"""The connection to Temporal, which `agent-temporal` and `worker` use. Needs the `fleet` extra."""

from __future__ import annotations

import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field, SecretStr

from seamline import Context, Finding, PluginConfig, Power, SeamlineError, hookimpl, require_extra
from seamline._util.storage import digest_of
from seamline.powers import host_of
from seamline.sessions import Session
from seamline.text import counted, one_line

if TYPE_CHECKING:
    from temporalio.client import Client, TLSConfig

KEY_VARIABLE = "TEMPORAL_API_KEY"


class Config(PluginConfig):
    address: str | None = Field(None, description="HOST:PORT. By default, TEMPORAL_ADDRESS or localhost:7233.")
    namespace: str | None = Field(None, description='By default, TEMPORAL_NAMESPACE or "default".')
    queue: str = Field("seamline", min_length=1, description="The task queue. Give all its workers one profile.")
    api_key: SecretStr | None = Field(None, description=f"By default, {KEY_VARIABLE}.")
    tls: bool | None = Field(None, description="Whether to use TLS. By default, only with a key or a PEM file.")
    ca: Path | None = Field(None, description="A PEM file with the authority that signed the server's certificate.")
    certificate: Path | None = Field(None, description="A PEM file with this client's certificate, and its key.")


class Temporal:
    client: Client

    def configure(self, row: str, config: Config) -> None:
        self._row, self._config = row, config
        self.queue = config.queue
        self.address = config.address or os.environ.get("TEMPORAL_ADDRESS") or "localhost:7233"
        self._namespace = config.namespace or os.environ.get("TEMPORAL_NAMESPACE") or "default"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
        from temporalio.client import Client
        from temporalio.runtime import Runtime, TelemetryConfig
        from temporalio.service import RPCError

        if "://" in self.address:
            raise SeamlineError("UNREACHABLE", "the address of Temporal is HOST:PORT. Leave out the scheme.")
        key = self._config.api_key.get_secret_value() if self._config.api_key else os.environ.get(KEY_VARIABLE)
        runtime = Runtime(telemetry=TelemetryConfig(logging=None), worker_heartbeat_interval=None)
        try:
            self.client = await Client.connect(
                self.address, namespace=self._namespace, api_key=key or None, tls=self._tls(), runtime=runtime
            )
            await self.client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=self._namespace))
        except (RuntimeError, ValueError, RPCError) as error:
            cause = "the connection was refused" if "ConnectionRefused" in str(error) else one_line(str(error), 300)
            advice = f"Start it, or check the settings of the row {self._row}, such as {self._row}.address."
            message = f"cannot use Temporal at {self.address}: {cause.rstrip('.')}. {advice}"
            raise SeamlineError("UNREACHABLE", message) from None
        yield

    async def count_workers(self) -> int:
        """Return how many workers polled the queue recently. An idle worker polls every minute."""
        from temporalio.api.enums.v1 import TaskQueueType
        from temporalio.api.taskqueue.v1 import TaskQueue
        from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

        request = DescribeTaskQueueRequest(
            namespace=self._namespace,
            task_queue=TaskQueue(name=self.queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        pollers = (await self.client.workflow_service.describe_task_queue(request)).pollers
        return sum(time.time() - poller.last_access_time.seconds < 90 for poller in pollers)

    async def diagnose(self, session: Session) -> AsyncIterator[Finding]:
        where = f'the queue "{self.queue}" of Temporal at {self.address}'
        if workers := await self.count_workers():
            text = f"{counted(workers, 'worker')} recently polled {where}. Their keys are not checked until a turn runs"
            yield Finding("ok", text)
        else:
            yield Finding("warning", f"no worker has recently polled {where}.", "Run: seamline --profile worker")

    def powers(self) -> Iterator[Power]:
        config = self._config
        is_plain = config.tls is False and not (config.ca or config.certificate)
        host = host_of(f"{'http' if is_plain else 'https'}://{self.address}")
        # Another queue has other workers, and another authority can vouch for another server.
        where = f'in the queue "{self._namespace}/{self.queue}"'
        authority = config.ca and digest_of(config.ca)
        yield Power("network", host, setting="address", where=where, fingerprint=authority or "")

    def _tls(self) -> TLSConfig | bool | None:
        from temporalio.client import TLSConfig

        config = self._config
        if not (config.ca or config.certificate):
            return config.tls
        client_pem = config.certificate.read_bytes() if config.certificate else None
        authority = config.ca.read_bytes() if config.ca else None
        return TLSConfig(server_root_ca_cert=authority, client_cert=client_pem, client_private_key=client_pem)


provides = {"temporal": Temporal}


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("fleet", "temporalio")
    ctx.temporal.configure(ctx.id, config)
    ctx.hide_variables([KEY_VARIABLE])
    ctx.lifespan(ctx.temporal.connect)
    ctx.doctor(ctx.temporal.diagnose)
    ctx.declare_powers(ctx.temporal.powers)
