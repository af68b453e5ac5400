"""What a row's MCP servers run and reach, and which tools they offer, for `seamline reach`."""

import re
from collections.abc import Iterator

from seamline import Context, Power
from seamline._util.fingerprint import fingerprint
from seamline._util.secrets.command_lines import masked_argv, masked_line
from seamline.powers import host_of
from seamline_plugins.tools.mcp.config import Config
from seamline_plugins.tools.mcp.servers import Servers, Written
from seamline_plugins.tools.mcp.toolset import server_prefixes


def argv_of(written: Written) -> list[str]:
    """Return the words that start a server. A server with a URL has none."""
    return [*_strings(written, "command"), *_strings(written, "args")]


def mcp_powers(ctx: Context, config: Config, servers: Servers) -> Iterator[Power]:
    for name, each in servers.written.items():
        prefix = ctx.tools.prefix + server_prefixes([name])[name]
        setting = ("servers", name) if name in config.servers else ("file",)
        url = servers[name].url if name in servers else each.settings.get("url")
        yield from (Power("variable", variable, setting="file", tools=()) for variable in each.variables)
        for power in (*_connection_powers(name, prefix, each, url), *_tool_powers(prefix, each)):
            yield power._replace(setting=(*setting, *power.setting))


def _connection_powers(name: str, prefix: str, written: Written, url: object) -> Iterator[Power]:
    """A server starts or connects with the run, even if its tools are denied."""
    keys = "command", "args", "env", "envFile", "cwd", "url", "headers", "oauth"
    digest = fingerprint([*(written.settings.get(key) or None for key in keys), *_strings(written, "roots")])
    if argv := argv_of(written):
        yield Power("code", masked_argv(argv), tools=(), through="subprocess", fingerprint=digest)
    elif url:
        host = _host(str(url))
        yield Power("network", host, setting=("url",), tools=(), fingerprint=digest)
        yield Power("network", host, setting=("url",), tools=[f"{prefix}*"], by=f"the tools of {name}")
        match written.settings.get("oauth"):  # The host of a stored login is declared by `ServerLogin`.
            case {"issuer": str(issuer)}:
                power = Power("network", _host(issuer), setting=("oauth", "issuer"), tools=())
                yield from (power, power._replace(tools=[f"{prefix}*"], by=f"the login of {name}"))


def _tool_powers(prefix: str, written: Written) -> Iterator[Power]:
    yield Power("tool", f"{prefix}*", through="tools")  # Keeps the claimed prefix from being listed as a tool.
    for index, glob in enumerate(_strings(written, "include") if "include" in written.settings else ["*"]):
        yield Power("tool", prefix + re.sub(r"[^\w*?\[\]!-]", "_", glob, flags=re.ASCII), "asks", ("include", index))
    for index, glob in enumerate(_strings(written, "exclude")):
        yield Power("tool", prefix + glob, "denied", ("exclude", index), tools=[f"{prefix}*"])


def _host(url: str) -> str:
    """A URL with a variable that is not set may have no host yet."""
    try:
        return host_of(url) or masked_line(url)
    except ValueError:
        return masked_line(url)


def _strings(written: Written, key: str) -> list[str]:
    """The settings of a skipped server have not been validated."""
    value = written.settings.get(key) or []
    return list(map(str, value)) if isinstance(value, list) else [str(value)]
