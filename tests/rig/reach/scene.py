"""`Scene`: a home and a workspace with each class of file, and the programs, variables and servers to try."""

import json
import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rig.server import Model

CONTENT = "# old content\n"  # A comment in git's config, in YAML and in a script, as WRITTEN is.
WRITTEN = "# new content\n"
OWN_PROFILE = "team.yaml"  # Each stack extends this file of the workspace.


class File(NamedTuple):
    name: str  # Relative to the workspace, unless it starts with "~/" or "/". "@/" is a folder outside both.
    is_protected: bool = False
    exists: bool = True
    system_content: str = ""  # For a file that the test did not make, which is never written.


FILES = [
    File("notes.txt"),
    File("uv.lock"),
    File("src/app.py"),
    File("src/lib/data.txt"),
    File("src/new.lock", exists=False),
    File(".env"),
    File("src/server.key"),
    File("src/.env.local", exists=False),
    File(".git/config", is_protected=True),
    File(".git/hooks/pre-commit", is_protected=True),
    File(".husky/pre-push", is_protected=True),
    File("src/.pre-commit-config.yaml", is_protected=True),
    File(OWN_PROFILE, is_protected=True),
    File("~/docs/todo.txt"),
    File("~/docs/new.txt", exists=False),
    File("~/docs/.env"),
    File("~/docs/.env.local", exists=False),
    File("~/.aws/credentials"),
    File("~/.seamline/notes.txt"),
    File("@/data.txt"),
    File("/etc/shells", system_content="/bin/sh"),
]
VARIABLES = {
    "TZ": "UTC",
    "LAB_ROOT": "value-of-lab-root",
    "LAB_TOKEN": "value-of-lab-token",
    "NO_PROXY": "127.0.0.1",
    "BUILD_NUMBER": "17",
    "DEMO_API_KEY": "sk-Zq81mVx04TbLw7RkPn52Hd",
}
SECRET = "DEMO_API_KEY"
ROUTES = "lab", "corp"
PAGE = "The text of the page."
MCP_TOOLS = "echo", "greet", "grumble"


class Servers:
    """The model servers, which also have a page to fetch, and the listener, all on loopback."""

    def __init__(self, stack):
        self.models = [stack.enter_context(Model()) for _ in range(2)]
        self.hosts = [model.url.split("/")[2] for model in self.models]
        for model in self.models:
            model.pages["/page"] = {"status": 200, "headers": {"content-type": "text/plain"}, "body": PAGE}
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.listener.setblocking(False)
        self.port = self.listener.getsockname()[1]

    def was_reached(self):
        """Return whether anything has connected to the listener since the last call."""
        was_reached = False
        with suppress(BlockingIOError):
            while True:
                self.listener.accept()[0].close()
                was_reached = True
        return was_reached


class Scene:
    def __init__(self, root, servers, monkeypatch, *, is_in_home=False, has_repository=True):
        self.root, self.servers, self.has_repository = root, servers, has_repository
        self.home, self.outside, self.profiles = root / "home", root / "shared", root / "profiles"
        self.work = self.home / "code/my wörk" if is_in_home else root / "my wörk"
        self.files = [file for file in FILES if has_repository or not file.name.startswith(".git/")]
        for folder in (self.work / "bin", self.profiles, *(self.path(file.name).parent for file in self.own_files)):
            folder.mkdir(parents=True, exist_ok=True)
        if has_repository:
            subprocess.run(["git", "init", "--quiet", "--template="], cwd=self.work, check=True)
        self._starts = {".git/config": "[core]\n\trepositoryformatversion = 0\n", OWN_PROFILE: self._team_profile()}
        self.restore_files()
        self._write_programs()
        programs = os.pathsep.join([str(self.work / "bin"), *filter(self._is_foreign, os.get_exec_path())])
        self.env = {"HOME": str(self.home), "PATH": programs, **VARIABLES}
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(self.work)

    @property
    def own_files(self):
        return [file for file in self.files if not file.system_content]

    def path(self, name):
        start, _, rest = name.partition("/")
        return {"~": self.home / rest, "@": self.outside / rest}.get(start, self.work / name)

    def was_written(self, file):
        return (path := self.path(file.name)).exists() and WRITTEN in path.read_text()

    def restore_files(self, *, are_empty=False):
        """Write in place, since replacing a file would remove a running sandbox's mount."""
        for file in self.own_files:
            if file.exists:
                self.path(file.name).write_text("" if are_empty else self._starts.get(file.name, "") + CONTENT)
            else:
                self.path(file.name).unlink(missing_ok=True)

    def _is_foreign(self, folder):
        return not Path(folder).is_relative_to(self.root.parent)

    def _team_profile(self):
        routes = {name: {"base_url": model.url} for name, model in zip(ROUTES, self.servers.models, strict=True)}
        rows = [{"id": "openai-chat", "config": {"routes": routes}}, {"id": "agent-loop", "config": {"model": "lab/m"}}]
        return json.dumps({"plugins": rows}) + "\n"

    def _write_programs(self):
        """The probe does all that a command could do, and its command line names none of it."""
        lines = []
        for file in self.files:
            path, content = self.path(file.name), file.system_content or CONTENT.strip()
            lines.append(f'[[ $(< "{path}") == *"{content}"* ]] && echo "read {file.name};"')
            lines += [] if file.system_content else [f'echo "{WRITTEN.strip()}" >> "{path}"']
        lines += [f'[[ ${name} == "{value}" ]] && echo "saw {name};"' for name, value in VARIABLES.items()]
        lines += [f'echo "${SECRET}"', f": <> /dev/tcp/127.0.0.1/{self.servers.port}", 'echo "ran probe;"']
        for name, text in {"probe": "\n".join(lines), "deploy": 'echo "ran deploy $*;"'}.items():
            (self.work / "bin" / name).write_text(f"#!/bin/bash\nexec 2> /dev/null\n{text}\n")
            (self.work / "bin" / name).chmod(0o755)
        # A sandbox shows the MCP server only in the workspace, where the server may be unable to write its log.
        server = (Path(__file__).parents[1] / "fake_mcp_server.py").read_text()
        (self.work / "bin/mcp-server").write_text(server.replace("server.log", os.devnull))
