"""Kimi Code, over ACP. It asks before a command, and the approval policy answers."""

import posixpath
from contextlib import suppress

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, AcpCli, CliConfig, Json
from seamline.llm import Usage
from seamline.text import from_json

inject = INJECT
Config = CliConfig

_RECORDS = r"""grep -hE '^\{"type":"(usage\.record|turn\.ended)"' \
    "${KIMI_CODE_HOME:-$HOME/.kimi-code}"/sessions/*/"$1"/agents/*/wire.jsonl"""
_RUNNING = "Requesting approval to Running: "  # And the command, which is cut short if it is long.
_COUNTS = "inputOther", "output", "inputCacheRead", "inputCacheCreation"


class Kimi(AcpCli):
    title = "Kimi Code"
    program = "kimi"
    install = "Install it: npm install -g @moonshot-ai/kimi-code."
    tested_with = "2.1.0"
    credentials = "KIMI_API_KEY", "KIMI_MODEL_API_KEY"
    honours = "model", "resume", "mcp_servers", "max_turns"
    levels = {"off": "off", "low": "low", "medium": "medium", "high": "high", "xhigh": "xhigh", "max": "max"}
    skills_folder = ".kimi-code/skills"
    reserved = "--login -y --yolo --auto --plan -S --session -c --continue -p --prompt --output-format"

    async def arguments(self) -> list[str]:
        if self.options.skills and (top := await self._repository()) not in (None, self.cwd):
            self.job.ignore("skills", f"it reads them only at the top of the repository, {top}")
        return ["acp"]

    async def environment(self) -> dict[str, str]:
        return {"KIMI_LOOP_MAX_STEPS_PER_TURN": str(self.options.max_turns)} if self.options.max_turns else {}

    async def prompt(self) -> Json:
        """Over ACP it counts no tokens, and a turn that failed ends like any other. Its own log has both."""
        await self.call("session/set_mode", sessionId=self.session_id, modeId="default")  # The one that asks.
        earlier = set(await self._records()) if self.options.resume else set()
        result = await super().prompt()
        await self.call("session/close", sessionId=self.session_id)  # This writes the log out.
        error = None
        for line in [line for line in await self._records() if line not in earlier]:
            match _parsed(line):
                case {"type": "usage.record", "usage": dict(usage)}:
                    self.job.emit(Usage(*(usage.get(name, 0) for name in _COUNTS)))
                case {"agentId": "main", "reason": "failed", "error": dict(found)}:
                    error = found
        if error and error.get("code") == "loop.max_steps_exceeded":
            return {"stopReason": "max_turn_requests"}
        if error:
            raise self.failure(f"{self.job.agent} failed: error {error.get('message')}")
        return result

    def tool_call(self, call: Json) -> Json:
        """It asks before it sends `rawInput`. Until then, the input is the text of the call, as the model writes it."""
        match call:
            case {"title": "Bash", "content": [{"content": {"text": str(text)}}]} if text.startswith(_RUNNING):
                # A subagent of its own announces no call, and may use the id of another's.
                shown, known = text.removeprefix(_RUNNING), str(call.get("rawInput", {}).get("command"))
                if not shown.endswith("…"):
                    return call | {"kind": "execute", "rawInput": call.get("rawInput", {}) | {"command": shown}}
                return call if known.startswith(shown[:-1]) else call | {"rawInput": {}}
            case {"content": [{"content": {"text": str(text)}}]} if "rawInput" not in call and text.endswith("}"):
                return call | {"rawInput": _parsed(text)} if _parsed(text) else call
        return call

    async def _records(self) -> list[str]:
        return (await self.shell(_RECORDS, str(self.session_id))).split("\n")

    async def _repository(self) -> str | None:
        folder = self.cwd
        while not await self.ctx.fs.stat(self.job.session, posixpath.join(folder, ".git")):
            if folder == "/":
                return None
            folder = posixpath.dirname(folder)
        return folder


def _parsed(text: str) -> object:
    with suppress(ValueError):
        return from_json(text)
    return None


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    Kimi.register(ctx, config)
