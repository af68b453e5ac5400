"""Lists the skills in the system prompt, and adds the `skill` tool, which loads one."""

import asyncio
import posixpath
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from pydantic import Field, StrictBool

from seamline import Context, PluginConfig, SeamlineError, hookimpl
from seamline._util import Json, event_types
from seamline.agent import Step
from seamline.fs import Fs
from seamline.llm import Image, Llm, Reply, ToolCall, ToolResult
from seamline.sessions import Session
from seamline.skills import INSTRUCTIONS, Bundle, Skills
from seamline.text import counted
from seamline.tools import MAX_IMAGE_BYTES, ToolError, image_from
from seamline_plugins._shared.window import known_window

inject = ["tools", "skills", "agent", "fs", "llm"]

PATHS_SHOWN = 50
MAX_TEXT_BYTES = 150_000


class Config(PluginConfig):
    keep: int = Field(
        50_000, ge=0, description="Tokens of loaded skills to keep after a compaction, up to a third of the window."
    )


class SkillPinner:
    """Appends a loaded skill to the system prompt, word for word, after compaction removes it from the history.

    The system prompt then changes only when the history does, so no warm cache is lost.
    """

    def __init__(self, llm: Llm, tool: str, keep: int) -> None:
        self.llm = llm
        self.tool = tool
        self.keep = keep

    def loads(self, session: Session) -> list[Json]:
        return [load for load in session.history.recall(event_types.SKILL_LOADED) if load["tool"] == self.tool]

    async def record_loads(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        """Log the skills that a step loaded. Read them from the history, since a guard may alter the tool's result."""
        session, start = step.session, step.session.history.seq
        try:
            return await next(step)
        finally:
            names: dict[str, str | None] = {}
            for seq, message in zip(session.history.seqs, session.history.messages, strict=True):
                for block in message.content if seq > start else ():
                    if isinstance(block, ToolCall):
                        names[block.id] = self._skill_loaded_by(block)
                    elif isinstance(block, ToolResult) and not block.is_error and (name := names.get(block.id)):
                        load = {"tool": self.tool, "name": name, "seq": seq, "text": block.text}
                        session.append(event_types.SKILL_LOADED, load)

    async def restore(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        if skills := self._compacted_skills(step.session):
            system = "\n\n".join(filter(None, [step.template.system, *self._prompt_sections(step, skills)]))
            step = replace(step, template=replace(step.template, system=system))
        return await next(step)

    def _skill_loaded_by(self, call: ToolCall) -> str | None:
        if call.name != self.tool or not call.input or call.input.get("file") or call.input.get("copy"):
            return None
        return str(call.input.get("name", "")).removeprefix("/")

    def _compacted_skills(self, session: Session) -> dict[str, str]:
        """Return the text of each loaded skill that has left the history, the latest first."""
        skills: dict[str, str] = {}
        for load in reversed(self.loads(session)):
            if load["seq"] not in session.history.seqs:
                skills.setdefault(load["name"], load["text"])
        return skills

    def _prompt_sections(self, step: Step, skills: dict[str, str]) -> list[str]:
        """Return a section for each skill, within a budget. If skills filled the window, every request would fail."""
        request = step.template
        window = known_window(self.llm, step.session.history, request)
        room = min(self.keep, window // 3) if window else self.keep
        sections = []
        for name, text in skills.items():
            opening = f'You loaded the skill "{name}" earlier'
            if (tokens := self.llm.estimate_tokens(replace(request, system=text, messages=(), tools=()))) <= room:
                room -= tokens
                sections.append(f"{opening}, and it still holds:\n\n{text}")
            else:
                sections.append(f"{opening}. It is too long to keep: load it if you need it.")
        return sections


class SkillLoader:
    def __init__(self, skills: Skills, fs: Fs, pinner: SkillPinner) -> None:
        self.skills = skills
        self.fs = fs
        self.pinner = pinner

    async def skill(
        self, session: Session, name: str, file: str | None = None, copy: StrictBool = False
    ) -> str | Image:
        """Load the instructions of a listed skill, or of one that the user calls for as /name.
        `file` gives one of its other files instead. `copy` puts all where commands can run them."""
        bundle = await self.skills.find(session, name.removeprefix("/"))
        if bundle.skill.is_manual and not self._was_requested(session, bundle.skill.name):
            raise ToolError(f'Only the user starts "{bundle.skill.name}", by writing /{bundle.skill.name}.')
        if copy:
            return await self._copy(session, bundle)
        if file:
            return _file_content(file, (await bundle.read(posixpath.normpath(file))).content)
        instructions, others = await asyncio.gather(bundle.read(), _list_other_files(bundle))
        return _decode(instructions.content).strip() + others

    def _was_requested(self, session: Session, name: str) -> bool:
        """Return whether the user wrote /name. The task that a model gives a subagent does not count."""
        call = re.compile(rf"(?<![\w./~-])/{re.escape(name)}(?![\w/-]|\.\w)")
        was_loaded = any(load["name"] == name for load in self.pinner.loads(session))
        return was_loaded or any(call.search(message.text) for message in session.root.history.asked)

    async def _copy(self, session: Session, bundle: Bundle) -> str:
        """Copy the skill to the scratch folder. Loading does not do this, because a resume loses the folder."""
        files, scratch = await asyncio.gather(bundle.files(), self.fs.scratch(session))
        folder = f"{scratch}/skills/{bundle.skill.name}"
        await asyncio.gather(*(self.fs.write(session, f"{folder}/{path}", files[path].content) for path in files))
        advice = "Run a script with its interpreter, since no copy is executable. If they are gone later, copy again."
        return f"Copied {counted(len(files), 'file')} to {folder}\n{advice}"


async def _list_other_files(bundle: Bundle) -> str:
    try:
        paths = [path for path in await bundle.paths() if path != INSTRUCTIONS]
    except SeamlineError as error:  # The instructions are still useful without the list.
        return f"\n\n[Its other files cannot be listed: {error.message}]"
    if not paths:
        return ""
    paths.sort(key=lambda path: path.count("/"))
    listed = ", ".join(paths[:PATHS_SHOWN])
    if len(paths) > PATHS_SHOWN:
        listed += f", and {len(paths) - PATHS_SHOWN:,} more"
    if bundle.skill.folder:
        return f"\n\n[Its paths start from {bundle.skill.folder}, which also holds: {listed}]"
    return f"\n\n[Its folder is not in the workspace. Use `file` to read these, or `copy` to run them: {listed}]"


def _file_content(path: str, content: bytes) -> str | Image:
    if len(content) <= MAX_IMAGE_BYTES and (image := image_from(content)):
        return image
    if b"\0" in content or len(content) > MAX_TEXT_BYTES:
        raise ToolError(f"{path} is binary or too long to show ({len(content):,} bytes). Use `copy`, and work on that.")
    return _decode(content) or "[The file is empty.]"


def _decode(content: bytes) -> str:
    return re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", "replace"))


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    tool = f"{ctx.tools.prefix}skill"

    async def section(session: Session) -> str:
        if not any(spec.name == tool for spec in ctx.tools.specs(session)):  # A subagent may have fewer tools.
            return ""
        lines = [f"- {each.name}: {each.description}" for each in await ctx.skills.list(session) if not each.is_manual]
        opening = f"When a task fits one of these skills, first load it with the tool {tool}, then follow it."
        return "\n".join([opening, *lines]) if lines else ""

    pinner = SkillPinner(ctx.llm, tool, config.keep)
    ctx.agent.add_prompt(section)
    ctx.tools.tool(SkillLoader(ctx.skills, ctx.fs, pinner).skill, read_only=True)
    ctx.on("agent/step", pinner.record_loads)

    @ctx.lifespan
    @asynccontextmanager
    async def restore_after_compaction() -> AsyncIterator[None]:
        # Registering at start makes this the innermost middleware, so it runs after any row's compaction.
        ctx.on("agent/step", pinner.restore)
        yield
