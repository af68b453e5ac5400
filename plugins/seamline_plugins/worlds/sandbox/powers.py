"""What the sandbox lets commands and file tools reach, for `seamline reach`."""

from collections.abc import Iterator
from pathlib import Path

from seamline._util.protected_files import is_private
from seamline.powers import Power, Region, escape_path
from seamline_plugins.worlds.sandbox.policy import Config, Policy, real_path
from seamline_plugins.worlds.sandbox.session import Backend


def sandbox_powers(config: Config, workspace: str) -> Iterator[Power]:
    policy = Policy(config, workspace, ())
    programs = [Power("command", where="in the sandbox"), Power("variable", Region.BASIC_VARIABLES)]
    programs += (Power("variable", name, setting=("keep_env", index)) for index, name in enumerate(config.keep_env))
    if config.network:
        programs += Power("network", setting="network"), Power("variable", Region.PROXY_VARIABLES, setting="network")
    yield from (power._replace(through="subprocess") for power in programs)

    paths = [Power("read", Region.WORKSPACE)]
    if not config.read_only:
        paths.append(Power("write", Region.WORKSPACE, setting="read_only"))
        yield Power("write", Region.PROTECTED, "asks", "read_only", through="fs")
    for power in paths:
        yield from (power._replace(through=seam) for seam in ("subprocess", "fs"))
    for power, path in _other_paths(config, policy):
        inner = path.relative_to(policy.workspace) if path.is_relative_to(policy.workspace) else None
        is_routine = inner is not None and not (is_private(f"/{inner}") or is_private(f"/{inner}/"))
        yield power._replace(target=escape_path(path), through="subprocess")
        yield power._replace(target=escape_path(path), through="fs", gate="unasked" if is_routine else "asks")
    for name in ("hooks", "config"):
        fixed = Power("write", escape_path(policy.workspace / ".git" / name), "denied")
        yield from (fixed._replace(through=seam) for seam in ("subprocess", "fs"))


def _other_paths(config: Config, policy: Policy) -> Iterator[tuple[Power, Path]]:
    for setting, kinds in (("read", ["read"]), ("write", ["read", "write"])):
        for index, path in enumerate(map(real_path, getattr(config, setting))):
            if not path.is_relative_to(policy.seamline_home):  # That stays hidden.
                yield from ((Power(kind, setting=(setting, index)), path) for kind in kinds)  # type: ignore[arg-type]
    yield from ((Power("read"), Path(folder)) for folder in Backend.system_folders)
    for path in (*policy.readable, *policy.writable):  # Such as Python's folders, and the repository.
        if path not in (policy.workspace, *policy.configured) and not any(
            map(path.is_relative_to, Backend.system_folders)
        ):
            yield Power("read"), path
            if path in policy.writable:
                yield Power("write", setting="read_only"), path
