"""One sandbox lasts for the session, so its commands share a /tmp, a loopback and their processes."""

import asyncio
import hashlib
import json
import os
import re
import shutil
import sys
import time
from asyncio.subprocess import PIPE
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import ParamSpec, TypeVar

from seamline.sessions import DeniedPaths
from seamline.world import Channel, Unreachable, piped
from seamline_plugins.worlds.sandbox.linux.mounts import HIDDEN, PINNED, READ_ONLY, SYSTEM, Mount, is_visible
from seamline_plugins.worlds.sandbox.linux.scratch import scratch_folder
from seamline_plugins.worlds.sandbox.linux.workspace import Workspace
from seamline_plugins.worlds.sandbox.policy import PYTHON, Policy, identity

P = ParamSpec("P")
T = TypeVar("T")
_ROOTS_OWN = ("shadow*", "gshadow*", "ssh/*_key", "ssl/private")  # In /etc. Root reads them with no capability.
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1")
_COVERS_AT_START = 200  # Bubblewrap slows with each, and takes only so many arguments. `_mount` adds the rest.
_MOUNTING = str(Path(__file__).with_name("add_mounts.py"))
_PINS = Path("/.pinned")  # See `add_mounts.pin`.
_LEAVING_SECONDS = 0.5
_POLL_SECONDS = 0.2
_POLL_SHARE = 0.03  # Of one CPU, in a workspace so large that a look takes long.


class Bubblewrap:
    remedy = (
        "Bubblewrap needs user namespaces. On Ubuntu 24.04 or later, load the AppArmor profile bwrap-userns-restrict "
        "from the package apparmor-profiles. In Docker, give the container --security-opt seccomp=unconfined, and the "
        "same for apparmor and systempaths."
    )
    temporary = Path("/tmp")
    workspace: Workspace
    scratch: Path

    def __init__(self, policy: Policy, env: Mapping[str, str]) -> None:
        self.policy, self.env = policy, env
        self.notes: list[str] = []  # What the model has yet to be told.
        self.info = -1  # A file in which bubblewrap says which process is the sandbox's first.
        self._lock = asyncio.Lock()
        self._busy = asyncio.Event()  # Whether anything may have run inside since the last clean-up.
        self._starting = 0
        self._mounted: dict[Path, Mount] = {}

    @staticmethod
    def probe(network: bool) -> list[str]:
        return [*_bare(network), "--ro-bind", "/", "/", PYTHON, "-I", "-S", "-c", ""]

    @asynccontextmanager
    async def connect(self, argv: Sequence[str]) -> AsyncIterator[Channel]:
        with (
            scratch_folder(self.policy) as self.scratch,
            closing(Workspace(self.policy, self.scratch, self.notes)) as self.workspace,
            TemporaryFile() as info,
            TemporaryFile() as gitconfig,
        ):
            covers = await _to_the_end(self.workspace.prepare, self.policy.denied, is_idle=True)
            name = await asyncio.to_thread(identity, self.policy)
            os.pwrite(gitconfig.fileno(), os.fsencode(name), 0)
            mounts = self._first_mounts(covers, gitconfig.fileno() if name else None)
            command = [*_bare(self.policy.network), *mounts, "--info-fd", str(info.fileno()), "--", *argv]
            self.info, watching = info.fileno(), asyncio.create_task(self._watch())
            try:
                async with piped(command, self.env, [self.info, *[gitconfig.fileno()] * bool(name)]) as channel:
                    yield channel
            finally:
                self.info = -1
                watching.cancel()
                was_busy = self._busy.is_set()
                self._busy.clear()
                await _to_the_end(self.workspace.finish, is_busy=was_busy)

    async def tighten(self, denied: DeniedPaths) -> None:
        """Cover what is new. That includes a file that was replaced from outside, which takes its mount away."""
        async with self._lock:
            await self._mount(await _to_the_end(self.workspace.prepare, denied, is_idle=not self._busy.is_set()))

    @asynccontextmanager
    async def working(self, denied: DeniedPaths) -> AsyncIterator[None]:
        """Around whatever starts a program inside, or changes files there."""
        self._starting += 1
        try:
            await self.tighten(denied)
            async with self._lock:
                self.workspace.save()
                self._busy.set()
            yield
        finally:
            self._starting -= 1

    async def clean_up(self, *, is_poll: bool = False) -> None:
        """Carry git's changes out, and make harmless what commands have left behind."""
        async with self._lock:
            if not self._busy.is_set() or self.info < 0:
                return
            was_idle = await self._is_idle()
            has_submodule = await _to_the_end(
                self.workspace.clean_up, only_if_quiet=is_poll and not was_idle, has_ended=was_idle
            )
            if was_idle:
                self._busy.clear()
            elif has_submodule:
                await self._mount(await _to_the_end(self.workspace.prepare, self.policy.denied, is_idle=False))

    async def _watch(self) -> None:
        """For jobs, terminals and long commands."""
        took = 0.0
        while await self._busy.wait():
            await asyncio.sleep(max(_POLL_SECONDS, took / _POLL_SHARE))
            start = time.monotonic()
            with suppress(OSError):
                await self.clean_up(is_poll=True)
            took = min(time.monotonic() - start, 0.1)

    def _pid(self) -> int:
        if self.info < 0:
            raise Unreachable("the sandbox has ended. The next command starts another.")
        return int(json.loads(os.pread(self.info, 1 << 16, 0))["child-pid"])

    async def _is_idle(self) -> bool:
        """The supervisor of a program, which is a child of the first process, ends a moment after it reports."""
        deadline = time.monotonic() + _LEAVING_SECONDS
        with suppress(OSError):
            while (parents := _parents(self._pid())) == {1} and not self._starting and time.monotonic() < deadline:
                await asyncio.sleep(0.001)
            return not (parents or self._starting)
        return False

    async def _mount(self, wanted: Mapping[Path, Mount]) -> None:
        with open(f"/proc/{(pid := self._pid())}/mountinfo", "rb") as lines:
            points = Counter(_unescaped(line.split(b" ")[4]) for line in lines)
        pins, missing, replaced = [], [], set[Path]()
        for path, mount in sorted(wanted.items()):
            if mount == PINNED and not path.is_symlink():
                with suppress(FileNotFoundError):
                    name = hashlib.sha1(os.fsencode(f"{path.stat().st_ino}{path}")).hexdigest()
                    if points[f"{_PINS}/{name}"] < 2:
                        (self.scratch / "pins" / name).mkdir(exist_ok=True)
                        pins.append(("pinned", str(path), f"{_PINS}/{name}"))
            elif not points[str(path)] or self._mounted.get(path) != mount or not replaced.isdisjoint(path.parents):
                missing.append((mount.kind, str(mount.source or ""), str(path)))
                replaced.add(path)
        if pins or missing:
            command = (sys.executable, "-I", "-S", _MOUNTING, str(pid))
            process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stderr=PIPE, env={})
            _, said = await process.communicate(json.dumps([*pins, *missing]).encode())
            if process.returncode:
                first = missing[0][2] if missing else pins[0][1]
                cause = f"{first} is new, and the running sandbox cannot protect it ({os.fsdecode(said).strip()})."
                raise Unreachable(f"{cause} Run Seamline again, with --continue.")
            self._mounted |= wanted

    def _first_mounts(self, covers: Mapping[Path, Mount], gitconfig: int | None) -> Iterator[str]:
        policy = self.policy
        system = [Path(each) for each in SYSTEM if os.path.exists(each)]
        if policy.network:
            system.append(Path("/etc/resolv.conf").resolve())
        first = sorted(path for path, mount in covers.items() if mount != PINNED and not path.is_symlink())
        self._mounted = {path: covers[path] for path in first[:_COVERS_AT_START]}
        (self.scratch / "pins").mkdir()
        mounts: dict[Path, Mount] = {
            **dict.fromkeys(filter(os.path.exists, system), READ_ONLY),
            **dict.fromkeys({self.temporary, policy.home} - {Path("/")}, Mount("private")),
            **dict.fromkeys((path for path in policy.readable if not policy.is_writable(path)), READ_ONLY),
            **dict.fromkeys(policy.writable, Mount("writable")),
            **{path.resolve(): HIDDEN for name in _ROOTS_OWN for path in Path("/etc").glob(name)},
            **self._mounted,
            _PINS: Mount("read-only", self.scratch / "pins"),
        }
        sealed = ["/"]  # Only at the end, since bubblewrap makes mount points in them.
        for path, (kind, source) in sorted(mounts.items()):
            if kind in ("read-only", "writable"):
                yield from ("--bind" if kind == "writable" else "--ro-bind", str(source or path), str(path))
            elif kind == "private" or path.is_dir():
                yield from ("--tmpfs", str(path))
                if kind == "hidden":
                    sealed.append(str(path))
            else:
                yield from ("--ro-bind", os.devnull, str(path))  # A device on such a mount cannot be opened.
        own = policy.home / ".gitconfig"
        if gitconfig and not (is_visible(policy, own) or own in policy.ways_in):
            yield from ("--file", str(gitconfig), str(own))
        for link in dict.fromkeys(policy.ways_in):
            if not (is_visible(policy, link) or link in mounts):
                yield from ("--symlink", os.readlink(link), str(link))
        yield from ("--dev", "/dev", "--proc", "/proc")
        yield from (word for path in sealed for word in ("--remount-ro", path))


async def _to_the_end(work: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
    """In a thread. A caller that is cancelled still waits for it, so no two overlap and none outlives its files."""
    thread = asyncio.ensure_future(asyncio.to_thread(work, *arguments, **keywords))
    try:
        return await asyncio.shield(thread)
    except asyncio.CancelledError:
        await asyncio.wait([thread])
        raise


def _parents(pid: int) -> set[int]:
    """The parent of each live process in a sandbox, but for the first."""
    parents, proc = set(), f"/proc/{pid}/root/proc"
    for name in filter(str.isdigit, os.listdir(proc)):
        try:
            with open(f"{proc}/{name}/stat", "rb") as file:
                state, parent, *rest = file.read().rpartition(b") ")[2].split()
        except (OSError, ValueError):  # It has ended, but may have started another since the listing.
            state, parent, rest = b"R", b"1", []
        if name != "1" and (state != b"Z" or rest[15] != b"1"):  # A zombie may still have threads.
            parents.add(int(parent))
    return parents


def _bare(network: bool) -> list[str]:
    if not (program := shutil.which("bwrap")):
        raise Unreachable('there is no bwrap on the PATH. Install bubblewrap, such as with "apt install bubblewrap".')
    return [program, *_ISOLATION, *(["--share-net"] if network else [])]


def _unescaped(path: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), path))
