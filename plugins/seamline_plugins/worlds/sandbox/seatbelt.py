"""The sandbox on macOS. Seatbelt's rules are patterns, so they apply to new files too. The last matching rule wins."""

import asyncio
import os
import re
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from seamline._util.git import paths_run_by_git
from seamline._util.protected_files import COPY_PREFIX, EXEMPT_NAMES, PRIVATE_FOLDER, PRIVATE_NAMES
from seamline.sessions import DeniedPaths
from seamline.world import Channel, Unreachable, piped
from seamline_plugins.worlds.sandbox.network import HostList
from seamline_plugins.worlds.sandbox.policy import PYTHON, RUN_BY_GIT, Policy, git_identity_config
from seamline_plugins.worlds.sandbox.proxy import serving

PROGRAM = "/usr/bin/sandbox-exec"
SYSTEM = ("/usr", "/bin", "/sbin", "/opt", "/System", "/Library", "/Applications", "/nix/store", "/private/etc")
SYSTEM_DATA = ("/private/var/db/timezone", "/private/var/db/dyld", "/private/var/select")
PRIVATE = [f"/{COPY_PREFIX}{name}$" for name in PRIVATE_NAMES]
SAMPLES = [f"/{name}$" for name in EXEMPT_NAMES]
PRIVATE_FOLDERS = f"{PRIVATE_FOLDER}(/.*)?$"
_INNER_GIT_FOLDERS = r"/\.git/(modules|worktrees)(/[^/]+)?$"  # These contain hooks and config files.
# Stored objects, but not their temporary files. No rule can protect refs, since git moves a ref by replacing its file.
_HISTORY = r"/\.git/(modules/.+/)?objects(/[^/][^/](/[^/_]+)?|/pack(/pack-[^/]+\.(pack|idx))?)?$"
# Only some sysctls are allowed, since one of them reveals the environment of any of the user's processes.
_ALWAYS = """(version 1)
(deny default)
(allow process-fork process-exec pseudo-tty ipc-posix-sem file-read-metadata)
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name-prefix "kern.max") (sysctl-name "kern.argmax" "kern.hostname" "kern.version" "kern.usrstack64")
  (sysctl-name "kern.ngroups" "kern.boottime" "kern.secure_kernel" "vm.loadavg" "sysctl.proc_translated"))
(deny process-info*)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (regex #"^/dev/(u?random|zero)$"))
(allow file-read* file-write* file-ioctl (regex #"^/dev/(null|tty|ptmx|fd/[0-9]+)$"))
(allow file-read* file-write* file-ioctl (require-all (regex #"^/dev/ttys") (extension "com.apple.sandbox.pty")))"""
_NETWORK = """(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SystemConfiguration.configd"))"""
_ONLY_PROXY = """(allow network-outbound (remote ip "localhost:{port}"))"""


class Seatbelt:
    remedy = "Seatbelt cannot be used inside another sandbox. Run Seamline from an ordinary terminal."
    system_folders: Sequence[str] = SYSTEM + SYSTEM_DATA
    allows_new_private_files = False

    def __init__(self, policy: Policy, env: Mapping[str, str], hosts: HostList | None = None) -> None:
        self.policy, self.env, self.hosts = policy, env, hosts
        self.notes: list[str] = []
        self.temp_folder = Path(tempfile.gettempdir()).resolve() / f"seamline-{os.urandom(6).hex()}"

    @staticmethod
    def probe(policy: Policy) -> list[str]:
        rules = [_ALWAYS, "(allow file-read*)", _NETWORK if policy.has_whole_network else ""]
        return [PROGRAM, "-p", "\n".join(rules), PYTHON, "-I", "-S", "-c", ""]

    @asynccontextmanager
    async def connect(self, argv: Sequence[str]) -> AsyncIterator[Channel]:
        self.temp_folder.mkdir(0o700)
        try:
            if self.policy.git:
                found = await asyncio.to_thread(paths_run_by_git, self.policy.workspace, self.policy.git)
                self.policy.run_by_git = {Path(each) for path in found for each in (path, os.path.realpath(path))}
            identity = await asyncio.to_thread(git_identity_config, self.policy)
            (self.temp_folder / ".gitconfig").write_bytes(os.fsencode(identity))
            env = {**self.env, "TMPDIR": str(self.temp_folder), "HOME": str(self.temp_folder)}
            async with AsyncExitStack() as stack:
                port = None
                if self.hosts:  # There is no private loopback, so the proxy listens on this machine's.
                    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
                    await stack.enter_async_context(serving({listener: None}, self.hosts.connect))
                    env |= self.hosts.variables(port := listener.getsockname()[1], has_own_loopback=False)
                yield await stack.enter_async_context(piped([*self.command(port), *argv], env))
        finally:
            shutil.rmtree(self.temp_folder, ignore_errors=True)

    async def update_protection(self, denied: DeniedPaths) -> None:
        """Refuse new deny rules, since a running sandbox cannot be given more rules."""
        if any({*denied.globs(action)} - {*self.policy.denied.globs(action)} for action in ("read", "write")):
            raise Unreachable("the sandbox started without some of this turn's deny rules. Start another session.")

    @asynccontextmanager
    async def guard_command(self, denied: DeniedPaths) -> AsyncIterator[None]:
        await self.update_protection(denied)
        yield

    async def clean_up(self) -> None:
        """Do nothing. Seatbelt refuses the changes that Linux has to undo afterwards."""

    def command(self, proxy_port: int | None = None) -> list[str]:
        """Return the sandbox-exec command. Paths are passed as parameters, so that no file name is read as a rule."""
        policy, parameters = self.policy, list[str]()

        def parameter(value: Path | str) -> str:
            parameters.append(f"P{len(parameters)}={value}")
            return f'(param "P{len(parameters) - 1}")'

        def under(paths: Iterable[Path | str], how: str = "subpath") -> str:
            return " ".join(f"({how} {parameter(path)})" for path in paths)

        writable = [*policy.writable, self.temp_folder]
        folders = [*writable, *filter(None, [policy.workspace, policy.repository]), *policy.configured]
        project = f"(require-any {under(folders)})"
        named, samples = (f"(require-any {' '.join(map(_regex, patterns))})" for patterns in (PRIVATE, SAMPLES))
        private = f"(require-any {_regex(PRIVATE_FOLDERS)} (require-all {named} (require-not {samples})))"
        except_configured = "".join(f" (require-not {under([path], 'literal')})" for path in policy.configured)
        read_only = [*policy.seamline_files, *sorted(policy.run_by_git.difference(policy.writable))]
        links = policy.seamline_links
        pinned = {*links, *(folder for path in (*read_only, *links) for folder in path.parents)}
        rules = [
            _ALWAYS,
            f"(allow file-read* {under(SYSTEM + SYSTEM_DATA)})",
            '(deny file-read* (subpath "/System/Volumes/Data") (subpath "/Library/Keychains"))',
            f"(allow file-read* {under([*policy.readable, *writable])})",
            f"(allow file-write* {under(writable)})",
            f"(deny file-read-data file-write* (require-all {project} {private}{except_configured}))",
            f"(deny file-read* file-write* {under([policy.seamline_home])})",
            f"(deny file-write* (require-all {project} (require-any {_regex(RUN_BY_GIT)} {_regex('/[.]git$')})))",
            f"(deny file-write-unlink (require-all {project} {_regex(_INNER_GIT_FOLDERS)}))",
            f"(deny file-write-data file-write-unlink (require-all {project} {_regex(_HISTORY)}))",
            f"(deny file-write* {under(read_only)} {under(pinned, 'literal')})" if pinned else "",
            *self._deny_rules(parameter),
            _NETWORK if policy.has_whole_network else "",
            _ONLY_PROXY.format(port=proxy_port) if proxy_port else "",
        ]
        return [PROGRAM, "-p", "\n".join(rules), *(word for each in parameters for word in ("-D", each)), "--"]

    def _deny_rules(self, parameter: Callable[[str], str]) -> Iterator[str]:
        """Yield the rules for denied paths and for moving the folders above them. Git's own lock files are exempt."""
        for rule in self.policy.denied:
            operations = "file-read-data file-write*" if rule.action == "read" else "file-write*"
            except_git = "" if ".git" in rule.text else f" (require-not {_regex('/[.]git/')})"
            for glob in rule.globs:
                yield f"(deny {operations} (require-all (regex {parameter(glob_regex(glob))}){except_git}))"
                for folder in Path(glob).parents[:-1]:
                    if "**" not in folder.parts:
                        exactly = glob_regex(str(folder)).removesuffix("(/.*)?$") + "$"
                        yield f"(deny file-write-unlink (regex {parameter(exactly)}))"


def glob_regex(glob: str) -> str:
    """Return a POSIX regular expression for the paths that an absolute glob matches, and everything under them."""
    depth, parts = 0, []
    for token in re.findall(r"(?s)\\.|/\*\*(?=/|$)|\[[!^]?\]?[^]]*\]|.", glob):
        depth += token == "{"
        if depth and token in ("{", ",", "}"):
            parts.append({"{": "(", ",": "|", "}": ")"}[token])
            depth -= token == "}"
        elif len(token) > 1 and token[0] == "[":
            parts.append(token.replace("[!", "[^", 1))
        else:
            plain = re.sub(r"[][\\.^$|(){}*+?]", r"\\\g<0>", token[-1])
            parts.append({"/**": "(/.*)?", "*": "[^/]*", "?": "[^/]"}.get(token, plain))
    return f"^{''.join(parts)}{')' * depth}(/.*)?$"


def _regex(pattern: str) -> str:
    """Return a case-insensitive filter, since the file system may ignore case."""
    any_case = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", pattern)
    return f'(regex #"{any_case}")'
