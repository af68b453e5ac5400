"""The chat's built-in commands. Each command is the method of the same name, and takes the text after the name."""

import time
from difflib import get_close_matches

from seamline import Context, Invocation, SeamlineError
from seamline.dialogue import usable_models
from seamline.sessions import Sessions, Summary
from seamline.text import one_line
from seamline_plugins.faces.chat.config import BUILT_IN_COMMANDS
from seamline_plugins.faces.chat.drawing import blocks
from seamline_plugins.faces.chat.drawing.rows import ACCENT, styled
from seamline_plugins.faces.chat.session import ActiveSession, Reloader
from seamline_plugins.faces.chat.setup import Setup, model_options
from seamline_plugins.faces.chat.terminal.menu import Option
from seamline_plugins.faces.chat.terminal.screen import Screen
from seamline_plugins.faces.chat.transcript import Transcript

KEYS = {
    "Enter": "Send. During a turn, the message waits for the next step.",
    "Alt+Enter": "Add a new line. Ctrl-J, or \\ and then Enter, does the same.",
    "Tab": "Complete a /command or an @file.",
    "Esc": "Interrupt, and take back the queued messages.",
    "Up": "Take back the last queued message, or go back in the history.",
    "Ctrl-C": "Interrupt, or clear the input. Press twice to quit.",
    "Ctrl-D": "Quit.",
}
_ONLY_BETWEEN_TURNS = ("new", "resume", "fork", "reload", "setup")
_WITHOUT_ARGUMENT = ("new", "reload", "setup", "help", "quit")
_PROFILE_LEVEL = "default"
MAX_SESSIONS = 200


class Commands:
    def __init__(
        self, ctx: Context, invocation: Invocation, screen: Screen, active: ActiveSession, transcript: Transcript
    ) -> None:
        self.reloader = Reloader(ctx, invocation, active, screen)
        self._ctx, self._invocation, self._screen = ctx, invocation, screen
        self._active, self._transcript = active, transcript

    def descriptions(self) -> dict[str, str]:
        """Return the description of every command, including the plugins' commands."""
        return dict(sorted((self._ctx.slash.descriptions(self._active.session) | BUILT_IN_COMMANDS).items()))

    async def run(self, name: str, argument: str) -> None:
        if name not in (known := self.descriptions()):
            guess = "".join(f'Did you mean "/{each}"? ' for each in get_close_matches(name[:100], known, n=1))
            advice = f"{guess}/help lists the commands. To send the line as a message, put a space first."
            raise SeamlineError("USAGE", f'there is no command "/{one_line(name, 40)}". {advice}')
        if name in _ONLY_BETWEEN_TURNS and self._active.dialogue.is_busy:
            raise SeamlineError("SESSION_BUSY", f"/{name} runs between turns. Wait for this one to end, or press Esc.")
        if name in _WITHOUT_ARGUMENT and argument:
            raise SeamlineError("USAGE", f"/{name} takes no argument.")
        if name in BUILT_IN_COMMANDS:
            await getattr(self, name)(argument)
        else:
            await self._active.ensure_stored()
            self._active.dialogue.run_command(name, argument)

    async def model(self, name: str) -> None:
        if self.reloader.is_stale and await self._reload_for(f"/model {name}"):
            return
        llm, dialogue = self._ctx.llm, self._active.dialogue
        if not name:
            current = dialogue.status().model
            others = {each: llm.model(*each.split("/", 1)) for each in usable_models(self._ctx) if each != current}
            options = [Option(current, current, "in use")] if current else []
            options += model_options(others)
            name = await self._screen.search(
                "Which model? You can also type any ROUTE/MODEL.", options, takes_text=True
            )
        dialogue.choose_model(name)
        when = ", from the next turn on" if dialogue.is_busy else ""
        self._screen.say(f"The model is now {dialogue.model}{when}.")

    async def thinking(self, level: str) -> None:
        dialogue = self._active.dialogue
        status = dialogue.status()
        if not (level or status.levels):
            raise SeamlineError("USAGE", f"{status.model} has no thinking levels. /model chooses another model.")
        if not level:
            options = [Option(_PROFILE_LEVEL, _PROFILE_LEVEL), *(Option(each, each) for each in status.levels)]
            current = [each.value for each in options].index(dialogue.thinking or _PROFILE_LEVEL)
            level = await self._screen.choose("How much should it think?", options, current)
        dialogue.choose_thinking(None if level == _PROFILE_LEVEL else level)
        self._screen.say(f"Thinking is now {dialogue.status().thinking or 'left to the model'}.")

    async def new(self, _: str) -> None:
        previous = self._active.stored_id
        await self._active.switch(stored=False)
        hint = f" To go back: /resume {previous}" if previous else ""
        self._screen.say(f"This is a new session.{hint}")

    async def resume(self, id: str) -> None:
        if not id:
            options = await _session_options(self._ctx.sessions, self._ctx.cwd, exclude=self._active.stored_id)
            if not options:
                raise SeamlineError("NO_SESSION", "there is no earlier session.")
            id = await self._screen.search("Which session?", options)
        if id == self._active.stored_id:
            raise SeamlineError("USAGE", "that session is already open. /resume alone lists the others.")
        await self._active.open(resume=id)
        await self.show_history()

    async def fork(self, id: str) -> None:
        previous = self._active.stored_id
        if id and id != previous:
            await self._active.open(fork=id)
            await self.show_history()
        elif previous:
            await self._active.session.flush()
            await self._active.switch(fork=previous)
            self._screen.say(f"This is a copy, session {self._active.stored_id}. To go back: /resume {previous}")
        else:
            raise SeamlineError("NO_SESSION", "there is nothing to copy yet. Send a message, or give a session's id.")

    async def seams(self, key: str) -> None:
        seams = self._invocation.dump()["seams"]
        if key and key not in seams:
            raise SeamlineError("USAGE", f'there is no seam "{one_line(key, 40)}". There are: {", ".join(seams)}.')
        self._screen.out.write(blocks.seam_map({key: seams[key]} if key else seams, self._screen.out.width, bool(key)))

    async def reload(self, _: str) -> None:
        await self.reloader.reload("Reloaded.")

    async def setup(self, _: str) -> None:
        await Setup(self._ctx.llm, self._screen, self.reloader, self._invocation.dump()).run()

    async def help(self, _: str) -> None:
        out = self._screen.out
        commands = {f"/{name}": one_line(text) for name, text in self.descriptions().items()}
        entries = [(styled(name, ACCENT), styled(text)) for name, text in (commands | {"": ""} | KEYS).items()]
        out.write(blocks.pairs(entries, out.width))

    async def quit(self, _: str) -> None:
        self._screen.close()

    async def show_history(self) -> None:
        """Show the last turns of an earlier conversation."""
        session = self._active.session
        await session.flush()
        await self._transcript.replay(self._ctx.sessions.read(session.id))
        elsewhere = f" It works in {session.cwd}." if session.cwd != self._ctx.cwd else ""
        self._screen.say(f"This is session {session.id}.{elsewhere}")

    async def _reload_for(self, line: str) -> bool:
        """Reload the profile, so that the new chat handles `line`. Return whether the reload happened."""
        if self._active.dialogue.is_busy:
            self._screen.say("The config has changed. Run /reload after this turn.")
            return False
        try:
            await self.reloader.reload("The config has changed, and was read again.", then=line.strip())
        except SeamlineError as error:
            self._screen.show_error(error)
            return False
        return True


async def _session_options(sessions: Sessions, cwd: str, exclude: str | None) -> list[Option]:
    """List recent sessions, newest first, with this folder's sessions before the others."""
    found: list[Summary] = []
    async for summary in sessions.summaries():
        if summary.first_message and summary.parent is None and summary.id != exclude:
            found.append(summary)
            if len(found) == MAX_SESSIONS:
                break
    found.sort(key=lambda summary: summary.cwd != cwd)
    return [Option(each.id, one_line(each.first_message, 48), _session_note(each, cwd)) for each in found]


def _session_note(summary: Summary, cwd: str) -> str:
    when = time.strftime("%d %b %H:%M", time.localtime(summary.updated / 1000))
    return when if summary.cwd == cwd else f"{when} · {summary.cwd}"
