"""What an agent CLI runs, sees and sends, for `seamline reach`."""

from collections.abc import Collection, Iterator
from typing import Any

from seamline._util.fingerprint import fingerprint
from seamline._util.secrets.command_lines import masked_argv
from seamline.powers import Power, host_of
from seamline.subagents import AgentInfo

# A change to any other setting, including a provider's own, counts as a change of the code that runs.
_HARMLESS = {"description", "system", "thread_name", "max_turns", "timeout", "idle_timeout", "thinking", "skills"}
_HARMLESS |= {"strict", "lacks", "skills_folder"}
_DECLARED_APART = {"model", "mcp_servers", "credentials", "bypass_permissions"}


def cli_powers(agent: str, info: AgentInfo, program: str, checks: bool, usual_keys: Collection[str]) -> Iterator[Power]:
    """`checks` and `usual_keys` are the driver's `checks` and `credentials`."""
    assert info.defaults
    given = info.defaults.model_dump(exclude_defaults=True)
    powers = [*_program_powers(agent, given, program, checks), *_server_powers(agent, given, info)]
    # What every agent has by default shares one line. The fingerprint still tells the agents apart.
    for index, name in enumerate(info.credentials):
        by = "agent CLIs" if name in usual_keys else f"the agent {agent}"
        powers.append(Power("variable", name, setting=("credentials", index), fingerprint=agent, by=by))
    model = given.get("model") if "model" in info.options else None  # In many agents, this also chooses the vendor.
    target = f"{agent}'s model {model}" if model else "an agent CLI's own model"
    powers.append(Power("model", target, setting="model", fingerprint=agent))
    return (power._replace(tools=[f"subagent__{agent}"]) for power in powers)


def _program_powers(agent: str, given: dict[str, Any], program: str, checks: bool) -> Iterator[Power]:
    launch = {key: value for key, value in given.items() if key not in _HARMLESS | _DECLARED_APART}
    line = masked_argv([*given.get("command", [program]), *given.get("extra_args", [])])
    setting = "command" if "command" in launch else next(iter(launch), ())
    yield Power("code", line, setting=setting, through="subprocess", fingerprint=fingerprint(launch))
    yield Power("command", gate="asks", through="subprocess")  # The approval rules answer what it asks.
    unchecked = Power("command", through="subprocess", by=f"the agent {agent}")
    if not checks:
        yield unchecked
    if given.get("bypass_permissions"):
        bypass = unchecked if checks else Power("code", f"{agent} with no checks at all", through="subprocess")
        yield bypass._replace(setting="bypass_permissions")


def _server_powers(agent: str, given: dict[str, Any], info: AgentInfo) -> Iterator[Power]:
    for name, server in given.get("mcp_servers", {}).items() if "mcp_servers" in info.options else ():
        setting = "mcp_servers", name
        if "url" in server:
            yield Power("network", host_of(server["url"]), setting=setting, by=f"the agent {agent}")
        else:
            line = masked_argv([server["command"], *server.get("args", [])])
            yield Power("code", line, setting=setting, through="subprocess", fingerprint=fingerprint(server))
