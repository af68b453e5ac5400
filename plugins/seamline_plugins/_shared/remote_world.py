"""The powers that worlds on another machine, or in a container, have in common."""

from collections.abc import Iterator, Mapping

from seamline._util.fingerprint import fingerprint
from seamline.powers import Power, file_powers


def remote_powers(where: str, workspace: str | None, env: Mapping[str, str], setting: str) -> Iterator[Power]:
    """Yield the powers of the file tools, and of a row's `env`. `setting` is the one that names the machine."""
    # The file tools need no approval in the workspace, so another workspace is another place.
    place, setting = (f"{where}, in {workspace}", "workspace") if workspace else (where, setting)
    yield from (power._replace(setting=setting) for power in file_powers(place))
    yield from env_powers(env, where)


def env_powers(env: Mapping[str, str], where: str = "") -> Iterator[Power]:
    for name, value in env.items():  # A value such as that of PATH decides which code runs.
        power = Power("variable", name, setting=("env", name), where=where, through="subprocess")
        yield power._replace(fingerprint=fingerprint(value))
