"""Drivers for a `subagents` provider that runs another program. Subclass a driver, and call its `register`."""

from seamline._util import Json
from seamline.agent_cli.acp.driver import AcpCli
from seamline.agent_cli.cli import Cli, CliConfig
from seamline.agent_cli.json_lines import JsonLinesCli
from seamline.agent_cli.json_rpc import JsonRpcCli
from seamline.agent_cli.program import Program

__all__ = ["INJECT", "AcpCli", "Cli", "CliConfig", "Json", "JsonLinesCli", "JsonRpcCli", "Program"]

INJECT = ("subagents", "subprocess", "fs", "skills")
