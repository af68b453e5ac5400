"""What the sandbox lets commands and file tools reach, for `seamline reach`."""

from collections.abc import Iterator
from pathlib import Path

from seamline._util.hosts import BEHIND_PROXY, parse_allow_rule
from seamline._util.powers.paths import has_private_name, in_folder
from seamline._util.protected_files import concern_by_name
from seamline.powers import Power, Region, escape_path
from seamline_plugins.worlds.sandbox.config import Config
from seamline_plugins.worlds.sandbox.policy import Policy, network_variables, real_path
from seamline_plugins.worlds.sandbox.session import Backend


def sandbox_powers(config: Config, policy: Policy) -> Iterator[Power]:
    place = f"in the {policy.kind}"
    yield from program_powers(config, place)

    everywhere = [Power("read", Region.WORKSPACE)]
    if not config.read_only:
        everywhere.append(Power("write", Region.WORKSPACE, setting="read_only"))
        # These are fewer than on this machine, since the run's own files stay read-only.
        yield Power("write", Region.PROTECTED, "asks", "read_only", place, through="fs", confined=True)
    for name in ("hooks", "config"):
        everywhere.append(Power("write", escape_path(policy.workspace / ".git" / name), "denied"))
    yield from (power._replace(through=seam) for power in everywhere for seam in ("subprocess", "fs"))
    if Backend.allows_new_private_files and any(map(Path.is_dir, policy.writable)):
        setting = "write" if config.read_only else "read_only"
        yield Power("write", Region.NEW_PRIVATE, setting=setting, through="subprocess")

    for power, path in _other_paths(config, policy):
        # Naming a file lifts its protection, so the file's power is no part of the power of a folder around it.
        power = power._replace(target=escape_path(path), has_private=bool(power.setting) and path.is_file())
        yield power._replace(through="subprocess")
        yield from (each._replace(through="fs") for each in _of_file_tools(power, path, policy))


def program_powers(config: Config, place: str) -> list[Power]:
    """Return the powers of commands, apart from those for files."""
    powers = [Power("command", where=place), Power("variable", Region.BASIC_VARIABLES)]
    powers += (Power("variable", name, setting=("keep_env", index)) for index, name in enumerate(config.keep_env))
    powers += (Power("network", host, setting=("network", index)) for index, host in enumerate(config.hosts))
    powers += (
        Power("network", host, setting="proxy_resolves", where=f"at {BEHIND_PROXY}")
        for host in config.hosts
        if config.proxy_resolves and isinstance(parse_allow_rule(host).target, str)
    )
    if config.hosts:
        powers.append(Power("network", Region.PUBLIC, "asks", "network"))
    elif config.network:
        powers.append(Power("network", setting="network"))
    powers += (Power("variable", region, setting="network") for region in network_variables(config))
    return [power._replace(through="subprocess") for power in powers]


def _other_paths(config: Config, policy: Policy) -> Iterator[tuple[Power, Path]]:
    for setting, paths in (("read", config.read), ("write", config.write)):
        for index, path in enumerate(map(real_path, paths)):
            if path.is_relative_to(policy.seamline_home):  # That stays hidden.
                continue
            if not path.is_relative_to(policy.workspace) or has_private_name(str(path), str(policy.workspace)):
                yield Power("read", setting=(setting, index)), path
            if setting == "write":
                yield Power("write", setting=(setting, index)), path
    system = Backend.system_folders if policy.system else ()
    yield from ((Power("read"), Path(folder)) for folder in system)
    for path in (*policy.readable, *policy.writable):  # Such as Python's folders, and the repository.
        is_listed = path in (policy.workspace, *policy.configured)
        if not (is_listed or any(map(path.is_relative_to, system))):
            yield Power("read"), path
            if path in policy.writable:
                yield Power("write", setting="read_only"), path


def _of_file_tools(power: Power, path: Path, policy: Policy) -> Iterator[Power]:
    """Yield what file tools may do with a path that commands can use. This mirrors `Place.permit`."""
    if (
        not path.is_relative_to(policy.workspace)
        or has_private_name(str(path), str(policy.workspace))
        or (power.kind == "write" and concern_by_name(str(path), str(policy.workspace)))
    ):
        yield power._replace(gate="asks")
    elif power.kind == "read" or path.is_file():
        yield power
    else:  # Within the folder, protected files are the same exception as in the whole workspace.
        where = f"in the {policy.kind}" if path == policy.workspace else in_folder(path.relative_to(policy.workspace))
        yield power._replace(target=Region.WORKSPACE, where=where, confined=True)
        yield power._replace(target=Region.PROTECTED, gate="asks", where=where, confined=True)
