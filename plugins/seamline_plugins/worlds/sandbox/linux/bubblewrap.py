"""One sandbox lasts for the session, so its commands share a /tmp, a loopback and their processes."""

import asyncio
import json
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from tempfile import TemporaryFile

from seamline.world import Channel, Unreachable, piped
from seamline_plugins.worlds.sandbox.linux import git
from seamline_plugins.worlds.sandbox.linux.covers import SYSTEM, find_covers, is_visible
from seamline_plugins.worlds.sandbox.linux.survey import Cover, Survey
from seamline_plugins.worlds.sandbox.policy import PYTHON, Policy

_ROOTS_OWN = ("shadow*", "gshadow*", "ssh/*_key", "ssl/private")  # In /etc. Root reads them with no capability.
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1")
_COVERS_AT_START = 200  # Bubblewrap slows with each, and takes only so many arguments. `tighten` adds the rest.
_MOUNTING = str(Path(__file__).with_name("mounting.py"))


class Bubblewrap:
    remedy = (
        "Bubblewrap needs user namespaces. On Ubuntu 24.04 or later, load the AppArmor profile bwrap-userns-restrict "
        "from the package apparmor-profiles. In Docker, give the container --security-opt seccomp=unconfined, and the "
        "same for apparmor and systempaths."
    )
    temporary = Path("/tmp")
    placeholder: git.Placeholder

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
        with closing(git.Placeholder(self.policy.workspace)) as self.placeholder, TemporaryFile() as info:
            self.info = info.fileno()
            try:
                mounts = self._mounts(await self._covers())
                command = [*_bare(self.policy.network), *mounts, "--info-fd", str(self.info), "--", *argv]
                async with piped(command, self.env, [self.info]) as channel:
                    yield channel
            finally:
                self.info = -1
                with suppress(OSError):
                    await self._covers()  # For what that clears away, and warns of.

    async def tighten(self) -> None:
        """Cover what is new. That includes a file that was replaced from outside, which takes its mount away."""
        if self.info < 0:
            raise Unreachable("the sandbox has ended. The next command starts another.")
        wanted = await self._covers()
        pid = json.loads(os.pread(self.info, 1 << 16, 0))["child-pid"]
        with open(f"/proc/{pid}/mountinfo", "rb") as lines:
            mounted = {_unescaped(line.split(b" ")[4]) for line in lines}
        if missing := [path for path in sorted(wanted) if str(path) not in mounted]:
            words = [word for path in missing for word in (wanted[path], path)]
            command = (sys.executable, "-I", "-S", _MOUNTING, str(pid), *words)
            process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE, env={})
            _, said = await process.communicate()
            if process.returncode:
                cause = f"{missing[0]} is new, and the running sandbox cannot protect it ({os.fsdecode(said).strip()})."
                raise Unreachable(f"{cause} Run Seamline again, with --continue.")

    async def _covers(self) -> dict[Path, Cover]:
        async with self.surveying:
            if self.policy.is_writable(self.policy.workspace):
                self.placeholder.hold()
            covers = await asyncio.to_thread(find_covers, self.policy, self.survey)
        self.repositories.note(path for path in covers if path.name == ".git")
        return covers

    def _mounts(self, covers: Mapping[Path, Cover]) -> Iterator[str]:
        policy = self.policy
        system = [Path(each) for each in SYSTEM if os.path.exists(each)]
        if policy.network:
            system.append(Path("/etc/resolv.conf").resolve())
        secrets = {path.resolve(): "hidden" for name in _ROOTS_OWN for path in Path("/etc").glob(name)}
        mounts: dict[Path, str] = {
            **dict.fromkeys(filter(os.path.exists, system), "read-only"),
            **dict.fromkeys({self.temporary, policy.home} - {Path("/")}, "private"),
            **dict.fromkeys((path for path in policy.readable if not policy.is_writable(path)), "read-only"),
            **dict.fromkeys(policy.writable, "pinned"),
            **secrets,
            **{path: covers[path] for path in sorted(covers)[:_COVERS_AT_START] if not path.is_symlink()},
        }
        sealed = ["/"]  # Only at the end, since bubblewrap makes mount points in them.
        for path, kind in sorted(mounts.items()):
            if kind in ("read-only", "pinned"):
                yield from ("--bind" if kind == "pinned" else "--ro-bind", str(path), str(path))
            elif kind == "private" or path.is_dir():
                yield from ("--tmpfs", str(path))
                if kind == "hidden":
                    sealed.append(str(path))
            else:
                yield from ("--ro-bind", os.devnull, str(path))  # A device on such a mount cannot be opened.
        for link in dict.fromkeys(policy.ways_in):
            if not (is_visible(policy, link) or link in mounts):
                yield from ("--symlink", os.readlink(link), str(link))
        yield from ("--dev", "/dev", "--proc", "/proc")
        yield from (word for path in sealed for word in ("--remount-ro", path))


def _bare(network: bool) -> list[str]:
    if not (program := shutil.which("bwrap")):
        raise Unreachable('there is no bwrap on the PATH. Install bubblewrap, such as with "apt install bubblewrap".')
    return [program, *_ISOLATION, *(["--share-net"] if network else [])]


def _unescaped(path: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), path))
