"""Fetches pages over HTTP, from this machine, and turns HTML into Markdown. Needs the `web` extra."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from seamline import Context, Finding, Power, SeamlineError, hookimpl, require_extra
from seamline._util.hosts import BEHIND_PROXY, parse_allow_rule
from seamline._util.powers.matching import overlaps
from seamline.powers import Region
from seamline.sessions import Session
from seamline.text import one_line
from seamline.web import Page
from seamline_plugins.web.fetch.config import Config

inject = ["web"]

MAX_REDIRECTS = 10


class HttpFetcher:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config

    async def fetch(self, session: Session, url: str, follow: Callable[[str], Awaitable[str]]) -> Page:
        from seamline_plugins.web.fetch.download import Body, convert_body, download

        clock, seconds_left = asyncio.get_running_loop().time, self.config.timeout
        for _ in range(MAX_REDIRECTS + 1):
            deadline, stage = clock() + seconds_left, "arrive"
            try:
                async with asyncio.timeout_at(deadline):
                    # Connecting gets half of the time, so that its own error, which names a silent proxy, comes first.
                    body_or_redirect = await download(url, self.config, self.ctx.id, seconds_left / 2)
                    if isinstance(body_or_redirect, Body):
                        stage = "become Markdown"
                        return Page(url, await convert_body(body_or_redirect, self.ctx.environment()))
            except TimeoutError:
                limit = f"{self.config.timeout:g} s ({self.ctx.id}.timeout)"
                raise SeamlineError("TRANSPORT", f"{one_line(url)} did not {stage} within {limit}.") from None
            seconds_left = deadline - clock()  # Time spent waiting for approval does not count.
            url = await follow(body_or_redirect)
        raise SeamlineError("PROTOCOL", f"Gave up after {MAX_REDIRECTS} redirects, at {one_line(url)}.")

    def powers(self) -> Iterator[Power]:
        for index, entry in enumerate(self.config.allow):
            yield Power("network", entry, "asks", ("allow", index), "on a private network", ["*web_fetch"])
        if self.config.proxy_resolves:
            yield Power("network", Region.PUBLIC, "asks", "proxy_resolves", f"at {BEHIND_PROXY}", ["*web_fetch"])

    def private_places(self, host: str) -> Iterator[str]:
        """Yield each entry of `allow` that may apply to `host`. Any name may lead into a network."""
        for entry in self.config.allow:
            target = parse_allow_rule(entry).target
            if not isinstance(target, str) or overlaps(Power("network", target), Power("network", host)):
                yield entry
        if self.config.proxy_resolves:
            yield BEHIND_PROXY

    async def doctor(self, session: Session) -> AsyncIterator[Finding]:
        allowed = f", and from {', '.join(self.config.allow)}" if self.config.allow else ""
        yield Finding("ok", f"fetches from public addresses{allowed}")
        from seamline.network import proxy_for

        if (proxy := proxy_for("https://example.com")) and not self.config.proxy_resolves:
            fix = f"If fetches fail, and the proxy guards your network, set {self.ctx.id}.proxy_resolves to true."
            yield Finding("warning", f"it looks names up itself, and asks {proxy} for the checked address.", fix)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("web", "markdownify")
    fetcher = HttpFetcher(ctx, config)
    ctx.web.register([ctx.id], fetcher)
    ctx.doctor(fetcher.doctor)
    ctx.declare_powers(fetcher.powers)
