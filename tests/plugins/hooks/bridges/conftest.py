import json
import shlex
from pathlib import Path

import pytest


class Hooks:
    """Writes hook files, and reads what their hooks were given."""

    RECORD = "cat >> seen"

    @staticmethod
    def says(**fields):
        return f"echo {shlex.quote(json.dumps(fields))}"

    @classmethod
    def specific(cls, **fields):
        return cls.says(hookSpecificOutput=fields)

    @staticmethod
    def file(events, name="hooks.json"):
        """An event has a command, a handler, or a list of them. A handler may hold its group's matcher."""

        def group(hook):
            handler = {"command": hook} if isinstance(hook, str) else dict(hook)
            return {"matcher": handler.pop("matcher", ""), "hooks": [{"type": "command"} | handler]}

        hooks = {event: list(map(group, each if isinstance(each, list) else [each])) for event, each in events.items()}
        Path(name).write_text(json.dumps({"model": "opus", "hooks": hooks}))
        return name

    def __call__(self, agent="claude-code", *rows, approve="all", config=None, **events):
        """Keywords for a harness whose profile has these hooks, and any further rows."""
        row = {"id": "hooks", "name": f"hooks-{agent}", "config": {"file": self.file(events)} | (config or {})}
        Path("hooks.yaml").write_text(json.dumps({"plugins": [row, *rows]}))
        return {"patch": "hooks.yaml", "approve": approve}

    @property
    def seen(self):
        return list(map(json.loads, Path("seen").read_text().splitlines())) if Path("seen").exists() else []


@pytest.fixture
def hooks():
    return Hooks()
