"""Profiles and plugins for the tests of `seamline diff`."""

import re

IMPORTED = "open('imported', 'w').close()\n"
FETCHER = """
from seamline import PluginConfig, Power, hookimpl

inject = ["tools"]

class Config(PluginConfig):
    host: str = "a.example"
    note: str = ""
    deny: list[str] = []

@hookimpl
def apply(ctx, config):
    ctx.declare_powers([Power("network", config.host, setting="host")])
"""


def profile(*rows, extends=("headless", "sandbox"), **more):
    """Return a profile that has each row on a line of its own, from line 3."""
    return "\n".join(
        [
            f"extends: {list(extends)}",
            "plugins:",
            *(f"- {row}" for row in rows),
            *(f"{key}: {value}" for key, value in more.items()),
        ]
    )


def lines(ran):
    return [re.sub("  +", "  ", line) for line in ran.stdout.splitlines()]


def sandbox(config):
    return f"{{id: sandbox, config: {{{config}}}}}"


def approvals(config):
    return f"{{id: approvals, config: {{{config}}}}}"


def commit(box):
    for arguments in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "x"],
    ):
        box.run(*arguments, program="git")
