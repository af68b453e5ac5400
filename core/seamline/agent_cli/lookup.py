"""Whether a program is there, where commands run. Those that are asked about together share one shell."""

import asyncio
from collections.abc import Hashable, Mapping

from seamline.sessions import Session
from seamline.subprocess import Launch, Subprocess

# A built-in, such as `false`, is found with no path, and hides the program of its name.
_SEARCH = """
for name; do
    found=$(command -v -- "$name") && case $found in */*) test -f "$found" && test -x "$found";; esac
    [ $? = 0 ] && printf y || printf n
done
"""


async def is_program(subprocess: Subprocess, session: Session, name: str, env: Mapping[str, str]) -> bool:
    waiting: dict[Hashable, tuple[list[str], asyncio.Task[str]]] = session.memo(__name__, dict)
    key = id(subprocess.adapter()), frozenset(env.items())

    async def search() -> str:
        names, _ = waiting.pop(key)
        shell = await subprocess.spawn(session, ["sh", "-c", _SEARCH, "sh", *names], Launch(env=env))
        answers = b""
        while data := await shell.stdout.read(len(names)):
            answers += data
        return answers.decode(errors="replace").ljust(len(names), "n")

    if key not in waiting:  # The task begins once all that were started beside this one have added their names.
        waiting[key] = [], asyncio.create_task(search())
    names, searching = waiting[key]
    names.append(name)
    return (await asyncio.shield(searching))[names.index(name)] == "y"
