"""The sandbox on Linux. One lasts for the session, so its commands share a /tmp, a loopback and their processes."""

import asyncio
import json
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from seamline.world import Channel, Unreachable, piped
from seamline_plugins.worlds.sandbox import git
from seamline_plugins.worlds.sandbox.policy import PYTHON, Policy
from seamline_plugins.worlds.sandbox.survey import Cover, Survey

# Only these, and not all of /, since a socket such as Docker's can be used through a read-only mount.
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix/store", "/gnu/store")
_ROOTS_OWN = ("shadow*", "gshadow*", "ssh/*_key", "ssl/private")  # In /etc. Root reads them with no capability.
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1")
_MOUNTING = str(Path(__file__).with_name("mounting.py"))


class Bubblewrap:
    remedy = (
        "Bubblewrap needs user namespaces. On Ubuntu 24.04 or later, load the AppArmor profile bwrap-userns-restrict "
        "from the package apparmor-profiles. In Docker, give the container --security-opt seccomp=unconfined, and the "
        "same for apparmor and systempaths."
    )
    temporary = Path("/tmp")

    def __init__(self, policy: Policy, env: Mapping[str, str]) -> None:
        self.policy, self.env = policy, env
        self.survey = Survey()
        self.repositories = git.Repositories()
        self.surveying = asyncio.Lock()
        self.info = -1  # A file in which bubblewrap says which process is the sandbox's first.

    @staticmethod
    def probe(network: bool) -> list[str]:
        return [*_bare(network), "--ro-bind", "/", "/", PYTHON, "-I", "-S", "-c", ""]

    @asynccontextmanager
    async def connect(self, argv: Sequence[str]) -> AsyncIterator[Channel]:
        self.info = os.memfd_create("sandbox")
        try:
            mounts = self._mounts(await self._covers())
            command = [*_bare(self.policy.network), *mounts, "--info-fd", str(self.info), "--", *argv]
            async with piped(command, self.env, [self.info]) as channel:
                yield channel
        finally:
            os.close(self.info)
            with suppress(OSError):
                await self._covers()  # For what that clears away, and warns of.
            git.give_up_the_place(self.policy.workspace)

    async def tighten(self) -> None:
        """Cover what is new. That includes a file that was replaced from outside, which takes its mount away."""
        wanted = await self._covers()
        pid = json.loads(os.pread(self.info, 1 << 16, 0))["child-pid"]
        mounted = {_unescaped(line.split()[4]) for line in Path(f"/proc/{pid}/mountinfo").read_bytes().splitlines()}
        if missing := [word for path in sorted(wanted) if str(path) not in mounted for word in (wanted[path], path)]:
            command = (sys.executable, "-I", "-S", _MOUNTING, str(pid), *missing)
            process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE, env={})
            _, said = await process.communicate()
            if process.returncode:
                cause = f"{missing[1]} is new, and the running sandbox cannot protect it ({os.fsdecode(said).strip()})."
                raise Unreachable(f"{cause} Run Seamline again, with --continue.")

    async def _covers(self) -> dict[Path, Cover]:
        async with self.surveying:
            covers = await asyncio.to_thread(lambda: dict(self._find_covers()))
        self.repositories.note(path for path in covers if path.name == ".git")
        return covers

    def _find_covers(self) -> Iterator[tuple[Path, Cover]]:
        """Of two for one path, the later holds."""
        policy = self.policy
        git.hold_the_place(policy.workspace)
        for path in policy.own:
            yield from ((folder, "pinned") for folder in path.parents if self._is_inside(folder))
        yield from ((path, "read-only") for path in policy.own if path.exists())
        for root in (*policy.writable, *policy.readable):
            for name, cover in self.survey.covers(str(root), deep=root in (*policy.writable, policy.repository)):
                path = Path(os.path.realpath(name))
                if not os.path.exists(path) or (cover != "hidden" and not self._is_inside(path)):
                    continue
                if cover == "pinned":
                    yield from ((Path(os.path.realpath(each)), how) for each, how in git.covers(path))
                elif cover == "read-only" or policy.hides(path, is_suspect=True):
                    yield path, cover
        if policy.state.exists() and any(map(policy.state.is_relative_to, self._visible())):
            yield policy.state, "hidden"

    def _mounts(self, covers: Mapping[Path, Cover]) -> Iterator[str]:
        policy = self.policy
        system = [Path(each) for each in SYSTEM if os.path.exists(each)]
        system += [Path("/etc/resolv.conf").resolve()] * policy.network
        secrets = {path.resolve(): "hidden" for name in _ROOTS_OWN for path in Path("/etc").glob(name)}
        mounts: dict[Path, str] = {
            **dict.fromkeys(filter(os.path.exists, system), "read-only"),
            **dict.fromkeys({self.temporary, policy.home} - {Path("/")}, "private"),
            **dict.fromkeys((path for path in policy.readable if not self._is_inside(path)), "read-only"),
            **dict.fromkeys(policy.writable, "pinned"),
            **secrets,
            **covers,
        }
        sealed = ["/"]  # Only at the end, since bubblewrap makes mount points in them.
        for path, kind in sorted(mounts.items()):
            if kind in ("read-only", "pinned"):
                yield from ("--bind" if kind == "pinned" else "--ro-bind", str(path), str(path))
            elif kind == "private" or path.is_dir():
                yield from ("--tmpfs", str(path))
                sealed += [str(path)] * (kind == "hidden")
            else:
                yield from ("--ro-bind", os.devnull, str(path))  # A device on such a mount cannot be opened.
        yield from ("--dev", "/dev", "--proc", "/proc")
        yield from (word for path in sealed for word in ("--remount-ro", path))

    def _is_inside(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self.policy.writable)

    def _visible(self) -> list[Path]:
        return [*map(Path, SYSTEM), *self.policy.readable, *self.policy.writable]


def _bare(network: bool) -> list[str]:
    if not (program := shutil.which("bwrap")):
        raise Unreachable('there is no bwrap on the PATH. Install bubblewrap, such as with "apt install bubblewrap".')
    return [program, *_ISOLATION, *["--share-net"] * network]


def _unescaped(path: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), path))
