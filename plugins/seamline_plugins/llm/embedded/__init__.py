"""A real model in this process, on mistral.rs, with no key and no server. Needs the `embedded` extra."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

from pydantic import Field

from seamline import Context, PluginConfig, Power, hookimpl, require_extra
from seamline._util.storage import digest_of
from seamline.llm import Capabilities, Chunk, LlmError, Request, TextDelta
from seamline.powers import host_of
from seamline.wire import stream_fitted

inject = ["llm"]

LAST_TOKEN_SECONDS = 2


class Config(PluginConfig):
    model: str = Field(
        "HuggingFaceTB/SmolLM3-3B",
        description='What "embedded/default" means: an id on Hugging Face, or a folder, with safetensors weights.',
    )
    quantization: str = Field("Q4_0", description='As mistral.rs names it, or "none".')
    chat_template: str | None = Field(None, description="A Jinja file, instead of the model's own template.")
    max_tokens: int = Field(1024, ge=1, description="The limit if a request sets none. Small models may never stop.")


class Embedded:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.runners: dict[str, Any] = {}
        self.load_lock = threading.Lock()
        self.threads: set[threading.Thread] = set()

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """At exit, wait for abandoned replies. A token that arrives while Python shuts down aborts the process."""
        try:
            yield
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(LAST_TOKEN_SECONDS):
                    while self.threads:
                        await asyncio.sleep(0.01)

    def capabilities(self, route: str, model: str) -> Capabilities:
        return Capabilities(options=("temperature", "top_p", "max_tokens", "stop", "json_mode", "schema"))

    def stream(self, request: Request) -> AsyncIterator[Chunk]:
        return stream_fitted(request, self._generate)

    async def _generate(self, request: Request) -> AsyncGenerator[Chunk, None]:
        from seamline_plugins.llm.embedded import engine

        model = self.config.model if request.model == "default" else request.model
        loop, queue = asyncio.get_running_loop(), asyncio.Queue[Chunk | BaseException | None]()
        abandoned = threading.Event()

        def send(item: Chunk | BaseException | None) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(queue.put_nowait, item)

        def work() -> None:
            try:
                with self.load_lock:
                    if model not in self.runners:
                        self.runners[model] = engine.load(model, self.config.quantization, self.config.chat_template)
                self.threads.add(threading.current_thread())
                with closing(engine.generate(self.runners[model], request, self.config.max_tokens)) as chunks:
                    while not abandoned.is_set() and (chunk := next(chunks, None)):
                        send(chunk)
                send(None)
            except BaseException as error:
                send(error)
            finally:
                self.threads.discard(threading.current_thread())

        threading.Thread(target=work, daemon=True).start()  # Not the loop's pool, which Python waits for at exit.
        try:
            while model not in self.runners and queue.empty():
                yield TextDelta("")  # A download may take longer than the idle timeout.
                await asyncio.sleep(0.1)
            while item := await queue.get():
                if isinstance(item, BaseException):
                    raise item if isinstance(item, Exception) else LlmError("SERVER", f"mistral.rs failed: {item}")
                yield item
        finally:
            abandoned.set()


def _powers(config: Config) -> Iterator[Power]:
    yield Power("model", "embedded", where="in this process", through="llm")
    hub = host_of(os.environ.get("HF_ENDPOINT") or "https://huggingface.co")
    powers = [Power("network", hub), Power("variable", "HF_TOKEN", where=f"at {hub}")]
    # A chat template is the only code that a model brings. No Python file is downloaded.
    if template := config.chat_template:
        digest = digest_of(Path(os.path.expanduser(template)))
        powers.append(Power("code", template, setting="chat_template", fingerprint=digest or ""))
    powers.append(Power("code", f"the model {config.model}, with its chat template", setting="model"))
    yield from (power._replace(through="llm", by="embedded") for power in powers)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("embedded", "mistralrs", "huggingface_hub")
    adapter = Embedded(config)
    ctx.llm.register(["embedded"], adapter)
    ctx.lifespan(adapter.lifespan)
    ctx.declare_powers(lambda: _powers(config))
