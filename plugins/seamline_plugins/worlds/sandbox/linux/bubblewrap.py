"""Runs bubblewrap. One sandbox lasts for a session, so its commands share /tmp, a loopback and their processes."""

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
from seamline_plugins.worlds.sandbox.policy import PYTHON, Policy, git_identity_config

P = ParamSpec("P")
T = TypeVar("T")
_ROOT_SECRETS = ("shadow*", "gshadow*", "ssh/*_key", "ssl/private")  # In /etc. Root needs no capability to read these.
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1")
_MAX_MOUNTS_AT_START = 200  # Each mount slows bubblewrap, and its arguments are limited. `_mount` adds the rest.
_ADD_MOUNTS = str(Path(__file__).with_name("add_mounts.py"))
_PINS = Path("/.pinned")  # See `add_mounts.pin`.
_EXIT_SECONDS = 0.5
_POLL_SECONDS = 0.2
_POLL_SHARE = 0.03  # The most of one CPU that polling may use in a large workspace.


class Bubblewrap:
    remedy = (
        "Bubblewrap needs user namespaces. On Ubuntu 24.04 or later, load the AppArmor profile bwrap-userns-restrict "
        "from the package apparmor-profiles. In Docker, give the container --security-opt seccomp=unconfined, and the "
        "same for apparmor and systempaths."
    )
    temp_folder = Path("/tmp")
    system_folders: Sequence[str] = SYSTEM
    allows_new_private_files = True  # A mount can hide only a file that exists.
    workspace: Workspace
    scratch: Path

    def __init__(self, policy: Policy, env: Mapping[str, str]) -> None:
        self.policy, self.env = policy, env
        self.notes: list[str] = []  # Notes that the model has not seen yet.
        self._info_fd = -1  # The file to which bubblewrap writes the pid of the sandbox's first process.
        self._lock = asyncio.Lock()
        self._busy = asyncio.Event()  # Whether anything may have run inside since the last clean-up.
        self._starting = 0
        self._mounted: dict[Path, Mount] = {}

    @staticmethod
    def probe(network: bool) -> list[str]:
        return [*_base_command(network), "--ro-bind", "/", "/", PYTHON, "-I", "-S", "-c", ""]

    @asynccontextmanager
    async def connect(self, argv: Sequence[str]) -> AsyncIterator[Channel]:
        with (
            scratch_folder(self.policy) as self.scratch,
            closing(Workspace(self.policy, self.scratch, self.notes)) as self.workspace,
            TemporaryFile() as info,
            TemporaryFile() as gitconfig,
        ):
            wanted = await _run_in_thread(self.workspace.prepare, self.policy.denied, is_idle=True)
            identity = await asyncio.to_thread(git_identity_config, self.policy)
            os.pwrite(gitconfig.fileno(), os.fsencode(identity), 0)
            fds = [info.fileno(), gitconfig.fileno()] if identity else [info.fileno()]
            mounts = self._initial_mount_arguments(wanted, gitconfig.fileno() if identity else None)
            command = [*_base_command(self.policy.network), *mounts, "--info-fd", str(info.fileno()), "--", *argv]
            self._info_fd, polling = info.fileno(), asyncio.create_task(self._poll())
            try:
                async with piped(command, self.env, fds) as channel:
                    yield channel
            finally:
                self._info_fd = -1
                polling.cancel()
                was_busy = self._busy.is_set()
                self._busy.clear()
                await _run_in_thread(self.workspace.finish, is_busy=was_busy)

    async def update_protection(self, denied: DeniedPaths) -> None:
        """Add the mounts that are missing. Replacing a file from outside removes the file's mount too."""
        async with self._lock:
            await self._mount(await _run_in_thread(self.workspace.prepare, denied, is_idle=not self._busy.is_set()))

    @asynccontextmanager
    async def guard_command(self, denied: DeniedPaths) -> AsyncIterator[None]:
        """Use this around anything that starts a program in the sandbox, or changes files there."""
        self._starting += 1
        try:
            await self.update_protection(denied)
            async with self._lock:
                self.workspace.save()
                self._busy.set()
            yield
        finally:
            self._starting -= 1

    async def clean_up(self, *, is_poll: bool = False) -> None:
        """Export git's changes, and disable anything dangerous that commands have left behind."""
        async with self._lock:
            if not self._busy.is_set() or self._info_fd < 0:
                return
            was_idle = await self._is_idle()
            has_submodule = await _run_in_thread(
                self.workspace.clean_up, only_if_stable=is_poll and not was_idle, has_ended=was_idle
            )
            if was_idle:
                self._busy.clear()
            elif has_submodule:
                await self._mount(await _run_in_thread(self.workspace.prepare, self.policy.denied, is_idle=False))

    async def _poll(self) -> None:
        """Clean up regularly while a job, a terminal or a long command is running."""
        took = 0.0
        while await self._busy.wait():
            await asyncio.sleep(max(_POLL_SECONDS, took / _POLL_SHARE))
            start = time.monotonic()
            with suppress(OSError):
                await self.clean_up(is_poll=True)
            took = min(time.monotonic() - start, 0.1)

    def _pid(self) -> int:
        if self._info_fd < 0:
            raise Unreachable("the sandbox has ended. The next command starts another.")
        return int(json.loads(os.pread(self._info_fd, 1 << 16, 0))["child-pid"])

    async def _is_idle(self) -> bool:
        """Return whether nothing runs in the sandbox. Wait briefly, since a supervisor exits just after it reports."""
        deadline = time.monotonic() + _EXIT_SECONDS
        with suppress(OSError):  # A supervisor's parent is process 1.
            while (parents := _parent_pids(self._pid())) == {1} and not self._starting and time.monotonic() < deadline:
                await asyncio.sleep(0.001)
            return not (parents or self._starting)
        return False

    async def _mount(self, wanted: Mapping[Path, Mount]) -> None:
        with open(f"/proc/{(pid := self._pid())}/mountinfo", "rb") as lines:
            points = Counter(_unescape(line.split(b" ")[4]) for line in lines)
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
            command = (sys.executable, "-I", "-S", _ADD_MOUNTS, str(pid))
            process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stderr=PIPE, env={})
            _, output = await process.communicate(json.dumps([*pins, *missing]).encode())
            if process.returncode:
                first = missing[0][2] if missing else pins[0][1]
                cause = f"{first} is new, and the running sandbox cannot protect it ({os.fsdecode(output).strip()})."
                raise Unreachable(f"{cause} Run Seamline again, with --continue.")
            self._mounted |= wanted

    def _initial_mount_arguments(self, wanted: Mapping[Path, Mount], gitconfig: int | None) -> Iterator[str]:
        policy = self.policy
        system = [Path(each) for each in SYSTEM if os.path.exists(each)]
        if policy.network:
            system.append(Path("/etc/resolv.conf").resolve())
        first = sorted(path for path, mount in wanted.items() if mount != PINNED and not path.is_symlink())
        self._mounted = {path: wanted[path] for path in first[:_MAX_MOUNTS_AT_START]}
        (self.scratch / "pins").mkdir()
        mounts: dict[Path, Mount] = {
            **dict.fromkeys(filter(os.path.exists, system), READ_ONLY),
            **dict.fromkeys({self.temp_folder, policy.home} - {Path("/")}, Mount("private")),
            **dict.fromkeys((path for path in policy.readable if not policy.is_writable(path)), READ_ONLY),
            **dict.fromkeys(policy.writable, Mount("writable")),
            **{path.resolve(): HIDDEN for name in _ROOT_SECRETS for path in Path("/etc").glob(name)},
            **self._mounted,
            _PINS: Mount("read-only", self.scratch / "pins"),
        }
        to_remount = ["/"]  # These become read-only last, since bubblewrap makes mount points in them.
        for path, (kind, source) in sorted(mounts.items()):
            if kind in ("read-only", "writable"):
                yield from ("--bind" if kind == "writable" else "--ro-bind", str(source or path), str(path))
            elif kind == "private" or path.is_dir():
                yield from ("--tmpfs", str(path))
                if kind == "hidden":
                    to_remount.append(str(path))
            else:
                yield from ("--ro-bind", os.devnull, str(path))  # A device on such a mount cannot be opened.
        gitconfig_path = policy.home / ".gitconfig"
        if gitconfig and not (is_visible(policy, gitconfig_path) or gitconfig_path in policy.links_to_recreate):
            yield from ("--file", str(gitconfig), str(gitconfig_path))
        for link in dict.fromkeys(policy.links_to_recreate):
            if not (is_visible(policy, link) or link in mounts):
                yield from ("--symlink", os.readlink(link), str(link))
        yield from ("--dev", "/dev", "--proc", "/proc")
        yield from (word for path in to_remount for word in ("--remount-ro", path))


async def _run_in_thread(work: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
    """Like `to_thread`, but a cancelled caller still waits, so that threads never overlap or outlive their files."""
    thread = asyncio.ensure_future(asyncio.to_thread(work, *arguments, **keywords))
    try:
        return await asyncio.shield(thread)
    except asyncio.CancelledError:
        await asyncio.wait([thread])
        raise


def _parent_pids(pid: int) -> set[int]:
    """Return the parent of each live process in a sandbox, except the first process."""
    parents, proc = set(), f"/proc/{pid}/root/proc"
    for name in filter(str.isdigit, os.listdir(proc)):
        try:
            with open(f"{proc}/{name}/stat", "rb") as file:
                state, parent, *rest = file.read().rpartition(b") ")[2].split()
        except (OSError, ValueError):  # The process has ended, but may have started another since the listing.
            state, parent, rest = b"R", b"1", []
        if name != "1" and (state != b"Z" or rest[15] != b"1"):  # A zombie may still have threads.
            parents.add(int(parent))
    return parents


def _base_command(network: bool) -> list[str]:
    if not (program := shutil.which("bwrap")):
        raise Unreachable('there is no bwrap on the PATH. Install bubblewrap, such as with "apt install bubblewrap".')
    return [program, *_ISOLATION, *(["--share-net"] if network else [])]


def _unescape(path: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), path))
