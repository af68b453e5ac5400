"""A project whose profile has a plugin that leaves a mark when it is imported, and another when it starts."""

PROFILE, PLUGIN = ".seamline/profile.yaml", ".seamline/team.py"
SETTINGS = """
plugins:
  - name: ./team.py
  - id: approvals
    config:
      allow: {command: [make]}
      deny: {command: [git push]}
"""
MARKING = """
from contextlib import asynccontextmanager
from pathlib import Path
from seamline import hookimpl

Path("NAME-imported").touch()

@hookimpl
def apply(ctx):
    @ctx.lifespan
    @asynccontextmanager
    async def start():
        if Path("NAME-fails").exists():
            raise RuntimeError("the <b>database</b> is down")
        Path("NAME-started").touch()
        yield
"""


def write_project(box, more=""):
    box.write(PROFILE, SETTINGS + more)
    box.write(PLUGIN, MARKING.replace("NAME", "team"))


def own_plugin(box):
    """Return flags for a marking plugin that is the user's, and not the project's."""
    box.write("own.py", MARKING.replace("NAME", "own"))
    return "--patch", str(box.write("own.yaml", "plugins: [{name: ./own.py}]"))


def change(box, name=PLUGIN):
    with (box.work / name).open("a") as file:
        file.write("# changed\n")


def marks(box):
    return {file.name for ending in ("imported", "started") for file in box.work.glob(f"*-{ending}")}


def is_trusted(box):
    return box.run("--dump-config", status=None).returncode == 0


def only_routes(box, *routes):
    """Return flags for a policy that allows only these routes."""
    return "--policy", str(box.write("policy.yaml", f"routes: [{', '.join(routes)}]"))
