"""One session's list of hosts: decides each connection, and keeps what the log and the model must be told."""

import asyncio
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from seamline import SeamlineError
from seamline._util import logger
from seamline._util.hosts import AllowRule, blocked_reason, parse_allow_rule
from seamline.llm import LlmError
from seamline.network import open_socket, proxy_for
from seamline.sessions import Denied, Permit, Session
from seamline.text import one_line

EVENT = "network/host"
PROXY_PORT = 31280  # On a sandbox's own loopback, and below the range of random ports.
MAX_UNLISTED = 100  # In one turn. Each further host is refused with no question.
_OWN_NAMES = "localhost", "127.0.0.1", "::1"


class HostList:
    def __init__(
        self, entries: Sequence[str], session: Session, setting: str, world: str | None, proxy_resolves: bool = False
    ) -> None:
        self._proxy_resolves = proxy_resolves
        self._rules = list(map(parse_allow_rule, entries))
        self._loopback = [(rule.port, name) for rule in self._rules for name in _OWN_NAMES if _names(rule, name)]
        self._session, self._setting, self._world = session, setting, world
        self._turn: tuple[int, bool] = 0, False  # Its number, and whether it is still open.
        self._answers: dict[str, asyncio.Task[str | None]] = {}  # For this turn. Each gives its refusal, if any.
        self._logged: set[tuple[str, bool]] = set()  # In this turn.
        self._notes: dict[str, str] = {}  # The refusals that the model has not seen yet.
        self._callers: list[Session] = []  # The session of each running tool call.

    def forwarded_ports(self) -> dict[int, str]:
        """Return the listed ports of this machine's loopback. Programs skip a proxy there, so each gets a tunnel."""
        return {port: name for port, name in self._loopback if port and _has_tunnel(name, port)}

    def variables(self, port: int, *, has_own_loopback: bool) -> dict[str, str]:
        """Return the variables that send programs to the proxy, except for a server that a command has started."""
        listed = [name for listed_port, name in self._loopback if not _has_tunnel(name, listed_port)]
        direct = [name for name in _OWN_NAMES if name not in listed and has_own_loopback]
        url = f"http://127.0.0.1:{port}"
        values = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(direct)}
        return values | {name.upper(): value for name, value in values.items()} | {"NODE_USE_ENV_PROXY": "1"}

    async def connect(self, scheme: str, host: str, port: int) -> socket.socket:
        """Connect, through the company's proxy if there is one. Raises `Denied`, `LlmError` or `OSError`."""
        target = f"[{host}]:{port}" if ":" in host else f"{host.removesuffix('.')}:{port}"
        wanted, is_listed = await self._check_host(target)  # Even a look-up can carry data, so this comes first.
        url, switch = f"{scheme}://{target}", self._setting.removesuffix("network") + "proxy_resolves"
        # No approval opens a private address, so the proxy never gets a name that is not listed.
        may_send_name = self._proxy_resolves and is_listed and not wanted.private_kind
        advice = f"The proxy looks up only the names in {self._setting}, and only if {switch} is true."
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM)
        except socket.gaierror:
            if not proxy_for(url):
                raise
            if not may_send_name:
                raise self._refuse(target, f"its name has no address on this machine. {advice}") from None
            found = []
        addresses = list(dict.fromkeys(str(address[0]) for *_, address in found))
        private = [rule for rule in self._rules if rule.private_kind and not isinstance(rule.target, str)]
        kinds = {address: blocked_reason(host, port, address, private) for address in addresses}
        allowed = [each for each, kind in kinds.items() if kind is None or kind == wanted.private_kind == "loopback"]
        if addresses and not allowed:
            cause = f"it leads to the {kinds[addresses[0]]} address {addresses[0]}."
            raise self._refuse(target, f"{cause} Only the user can open that address, in {self._setting}.")
        try:
            if may_send_name and allowed == addresses and proxy_for(url, addresses):
                return await open_socket(url)
            return await open_socket(url, allowed, if_refused=f"It was asked for an address. {advice}")
        except LlmError as failure:
            if proxy_for(url, allowed) and len(self._notes) < MAX_UNLISTED:  # Programs show only the status, 502.
                self._notes[target] = f"Cannot reach `{target}`: {failure.message}"
            raise

    async def _check_host(self, target: str) -> tuple[AllowRule, bool]:
        """Return the host as a rule, and whether the list has it. Raises `Denied`."""
        self._follow_turn()
        try:
            wanted = parse_allow_rule(target)
        except ValueError:
            raise self._refuse(one_line(target), "it is not the name or the address of a host.") from None
        if is_listed := any(rule.covers(wanted) for rule in self._rules):
            if refusal := await self._get_permit(target, None):
                self._record(target, refusal)
        elif kind := wanted.private_kind:
            raise self._refuse(target, f"it is a {kind} address. Only the user can open it, in {self._setting}.")
        else:
            refusal = self._record(target, await self._ask(target))
        if refusal:
            raise Denied(refusal)
        return wanted, is_listed

    @asynccontextmanager
    async def during_call(self, caller: Session) -> AsyncIterator[None]:
        """The user is asked only while a tool runs. Its result waits for the answers, so that the model is told."""
        self._callers.append(caller)
        try:
            yield
            while waiting := [each for each in self._answers.values() if not each.done()]:
                await asyncio.wait(waiting)
        finally:
            self._callers.remove(caller)
            if not self._callers:
                self._answers = {target: each for target, each in self._answers.items() if not each.cancel()}

    def take_notes(self) -> list[str]:
        notes, self._notes = self._notes, {}
        return list(notes.values())

    def _follow_turn(self) -> None:
        """An answer holds until the turn ends, since one command may open hundreds of connections."""
        history = self._session.history
        if self._turn != (turn := (history.turn, bool(history.turn_start))):
            self._turn, self._logged = turn, set()
            self._answers = {target: each for target, each in self._answers.items() if not each.done()}

    async def _ask(self, target: str) -> str | None:
        concern, refused = f"it is not in {self._setting}", f"Not allowed to reach `{target}`"
        if target not in self._answers:
            if len(self._answers) >= MAX_UNLISTED:
                return f"{refused}: commands have asked for over {MAX_UNLISTED} hosts that are not in {self._setting}."
            if not self._callers:
                is_allowed = await self._session.allows(self._permit(target, concern))
                return None if is_allowed else f"{refused}: {concern}, and the user is asked only during a tool call."
            self._answers[target] = asyncio.create_task(self._ask_and_record(target, concern))
        await asyncio.wait([answer := self._answers[target]])
        return f"{refused}: the user has not answered." if answer.cancelled() else answer.result()

    async def _ask_and_record(self, target: str, concern: str) -> str | None:
        """The command may have stopped waiting by the time that the user answers."""
        return self._record(target, await self._get_permit(target, concern))

    async def _get_permit(self, target: str, concern: str | None) -> str | None:
        """Return the refusal, if any. A connection does not say whose it is, so the latest call is taken for it."""
        try:
            await [self._session, *self._callers][-1].permit(self._permit(target, concern))
        except Denied as refusal:
            return refusal.message
        return None

    def _permit(self, target: str, concern: str | None) -> Permit:
        detail = "One answer holds for all connections to this host until the turn ends."
        return Permit("network", target, concern, world=self._world, is_unforeseen=True, detail=detail)

    def _refuse(self, target: str, reason: str) -> Denied:
        self._record(target, message := f"Not allowed to reach `{target}`: {reason}")
        return Denied(message)

    def _record(self, target: str, refusal: str | None) -> str | None:
        """Log an outcome, once in each turn. Return the refusal: a connection that cannot be logged is refused too."""
        if (target, not refusal) not in self._logged:
            try:
                if len(self._logged) >= 2 * MAX_UNLISTED:
                    raise SeamlineError("DENIED", "there have been too many hosts in this turn.")
                self._session.append(EVENT, {"format": 1, "host": target, "allowed": not refusal})
                self._logged.add((target, not refusal))
                if refusal:
                    logger.warning("%s", refusal)
            except SeamlineError as error:
                refusal = refusal or f"Not allowed to reach `{target}`: {error.message}"
        if refusal and len(self._notes) < MAX_UNLISTED:
            self._notes[target] = refusal
        return refusal


def _has_tunnel(own_name: str, port: int | None) -> bool:
    """A tunnel listens on 127.0.0.1, with no right to a low port."""
    return own_name != "::1" and port is not None and 1024 <= port != PROXY_PORT


def _names(rule: AllowRule, own_name: str) -> bool:
    return rule._replace(port=None).covers(parse_allow_rule(own_name))
